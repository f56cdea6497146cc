"""The default alignment scores of bwa mem, which edited and simulated reads are aligned by."""

MATCH_SCORE = 1
MISMATCH_PENALTY = 4
GAP_OPEN_PENALTY = 6
GAP_EXTENSION_PENALTY = 1
CLIP_PENALTY = 5
MAX_SCORE_DROP = 100
