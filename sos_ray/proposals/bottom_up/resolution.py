"""The resolutions to segment an image at."""

import cv2
import numpy as np
from PIL import Image

from sos_ray.formats import images

GROWTH = 1.25
LONGEST = 3000

_EDGE = 0.4
_WITHOUT_CONTEXT = 0.2


def r20(image: Image.Image, field: int) -> int:
    """The largest long side at which at most 20% of the pixels have no edge within `field` around.

    That is Miangoleh et al.'s R20 (2021). It is at least `field`, and stops at three times the
    image's long side or 3,000 px. Enlarging the image is the same as shrinking the field, so one
    distance transform answers for all sizes.
    """
    grey = np.asarray(image.convert("L"), np.float32)
    gradient = cv2.magnitude(cv2.Sobel(grey, cv2.CV_32F, 1, 0), cv2.Sobel(grey, cv2.CV_32F, 0, 1))
    flat = gradient <= gradient.min() + _EDGE * np.ptp(gradient)
    if flat.all():
        return field
    distances = cv2.distanceTransform(flat.astype(np.uint8), cv2.DIST_C, 3)
    reach = float(np.quantile(distances, 1 - _WITHOUT_CONTEXT))
    longest = max(image.size)
    fitting = longest * field / 2 / reach if reach else np.inf
    return int(max(field, min(fitting, 3 * longest, LONGEST)))


def resolutions(image: Image.Image, field: int) -> list[int]:
    """Long sides from the receptive field up to R20."""
    most = r20(image if max(image.size) <= LONGEST else images.fit(image, LONGEST), field)
    sides = [float(field)]
    while sides[-1] * GROWTH <= most:
        sides.append(sides[-1] * GROWTH)
    return [round(side) for side in sides]
