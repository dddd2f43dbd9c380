"""A member's U-Net and its loss."""

from pathlib import Path

import numpy as np
import segmentation_models_pytorch as smp
import torch
from torch import nn
from torch.nn import functional

from somapoint.labels.three_class import BODY, CONTACT, three_class_mask
from somapoint.methods.ensemble.members import MEMBERS, Member
from somapoint.methods.runtime import stored_weights
from somapoint.training.augment import Batch
from somapoint.training.transfer import take_weights

_DECODER_WIDTHS = (128, 96, 64, 32, 16)
_CROSS_ENTROPY_WEIGHT, _BODY_DICE_WEIGHT, _CONTACT_DICE_WEIGHT = 0.5, 0.3, 0.2


class MemberNetwork(nn.Module):
    """Gives the chances of body and of contact. Height and width must be multiples of 32."""

    def __init__(self, member: Member, channels: int, encoder_file: Path | None = None) -> None:
        super().__init__()
        self.is_softmax = member.activation == "softmax"
        self.unet = smp.Unet(
            f"tu-{member.encoder}",
            encoder_weights=True if encoder_file else None,
            decoder_channels=_DECODER_WIDTHS,
            in_channels=channels,
            classes=3 if self.is_softmax else 2,
            pretrained_cfg_overlay={"file": str(encoder_file)} if encoder_file else None,
        )
        for layer in self.unet.encoder.modules():
            # Inception's unpadded layers would shift its features against the decoder's.
            if isinstance(layer, nn.Conv2d | nn.MaxPool2d) and layer.kernel_size in (3, (3, 3)):
                layer.padding = (1, 1)
        with torch.no_grad():
            # Body is rarer than background, and contact far rarer still.
            self.unet.segmentation_head[0].bias[-2:] = torch.tensor([-1.5, -4.0])

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self._chances(self.unet(pixels))

    def loss(self, logits: torch.Tensor, batch: Batch) -> torch.Tensor:
        """Cross-entropy plus soft Dice of `self.unet`'s output, after `convert_to_classes`."""
        classes, known = batch.labels, batch.known.float()[:, None]
        true = torch.stack([classes == BODY, classes == CONTACT], dim=1) * known
        logits = logits.contiguous()
        if self.is_softmax:
            surprise = functional.cross_entropy(logits, classes, reduction="none")[:, None]
        else:
            surprise = functional.binary_cross_entropy_with_logits(logits, true, reduction="none")
        chances, per_class = self._chances(logits) * known, (0, 2, 3)
        dice = (2 * (chances * true).sum(per_class) + 1) / ((chances + true).sum(per_class) + 1)
        return (
            _CROSS_ENTROPY_WEIGHT * (surprise * known).sum() / known.sum().clamp(min=1)
            + _BODY_DICE_WEIGHT * (1 - dice[0])
            + _CONTACT_DICE_WEIGHT * (1 - dice[1])
        )

    def _chances(self, logits: torch.Tensor) -> torch.Tensor:
        return logits.softmax(dim=1)[:, BODY:] if self.is_softmax else logits.sigmoid()


def convert_to_classes(batch: Batch, contact_px: int) -> Batch:
    """Replace the cells' labels with background, body and contact."""
    masks = np.stack(
        [three_class_mask(labels, contact_px) for labels in batch.labels.cpu().numpy()]
    )
    return batch._replace(labels=torch.from_numpy(masks).to(batch.labels.device).long())


def stored_member(name: str, stored: bytes, channels: int) -> MemberNetwork:
    network = MemberNetwork(MEMBERS[name], channels)
    take_weights(network, stored_weights(stored))
    return network.eval()
