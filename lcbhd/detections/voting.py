"""Box voting: the boxes that NMS throws away are further measurements of the box that it keeps.

Ours, not the papers'. It is variance voting (He et al., CVPR 2019) with BDL's full covariance.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from lcbhd.detections.boxes import TO_CORNERS, centre_form, nearby, overlap
from lcbhd.detections.covariances import invertible
from lcbhd.detections.detections import Detections

SAME = 0.5  # the IoU from which two boxes of a class are taken for one object
LOWEST_VOTE = 0.01  # fainter boxes are many, and would hardly count


def box_voting(kept: Detections, voters: Detections) -> Detections:
    """Each kept box moves to (Σ s P)⁻¹ Σ s P z, over the voters z that overlap it, itself included.

    s is the square of a voter's score, and P the inverse of its covariance, or I if it has none.
    Scores and covariances stay: neighbouring cells share their errors, so votes add no certainty.
    """
    i, j = nearby(kept.boxes, kept.labels, voters.boxes, voters.labels)
    same = overlap(kept.boxes[i], voters.boxes[j]) >= SAME
    same &= voters.scores[j] ** 2 > 0
    i, j = i[same], j[same]
    votes = csr_array((voters.scores[j] ** 2, (i, j)), (len(kept), len(voters)))
    covariance = np.eye(4) if voters.raw_covariance is None else invertible(voters.raw_covariance)
    precision = np.broadcast_to(np.linalg.inv(covariance), (len(voters), 4, 4))
    pull = np.einsum("nab,nb->na", precision, centre_form(voters.boxes))
    moved, boxes = np.unique(i), kept.boxes.copy()
    total = (votes @ precision.reshape(-1, 16))[moved].reshape(-1, 4, 4)
    means = np.linalg.solve(total, (votes @ pull)[moved, :, None])[..., 0] @ TO_CORNERS.T
    # Correlated errors can put the mean outside its voters. One that far out is not trusted.
    near = overlap(kept.boxes[moved], means) >= SAME
    boxes[moved[near]] = means[near]
    return replace(kept, boxes=boxes)
