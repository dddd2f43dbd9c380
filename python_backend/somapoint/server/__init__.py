"""The HTTP door: queued jobs whose pixels the client sends."""
