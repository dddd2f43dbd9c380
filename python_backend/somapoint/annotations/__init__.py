"""Clicks and regions: reading and checking them."""
