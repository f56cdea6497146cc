"""The true parameters of the demo data set, which its writer and its summary share."""

INSTRUMENT_BY_TISSUE = {"blood": "novaseq", "skin": "hiseq"}

# Seven mosaic SNVs are in both tissues, and two are private to each.
VAFS_BY_TISSUE = {
    "blood": [0.05, 0.08, 0.10, 0.12, 0.15, 0.20, 0.25, 0.10, 0.20, 0, 0],
    "skin": [0.10, 0.15, 0.08, 0.20, 0.10, 0.25, 0.18, 0, 0, 0.12, 0.22],
}

CPG_PATTERN = "N[C>T]G"
PENTAMER_PATTERN = "TT[A>T]AA"
RATE_FACTORS_BY_COHORT = {
    "north": {"C>T": 5, "A>G": 4, CPG_PATTERN: 10, PENTAMER_PATTERN: 8},
    "south": {"C>T": 5, "A>G": 4, CPG_PATTERN: 10},
}
