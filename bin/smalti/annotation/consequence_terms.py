"""The Sequence Ontology terms for the effect of a variant on a transcript."""

from enum import IntFlag, auto


class Consequence(IntFlag):
    """A set of terms. Members are in Ensembl's order of severity, so the lowest bit is the most severe."""

    SPLICE_ACCEPTOR_VARIANT = auto()
    SPLICE_DONOR_VARIANT = auto()
    STOP_GAINED = auto()
    FRAMESHIFT_VARIANT = auto()
    STOP_LOST = auto()
    START_LOST = auto()
    INFRAME_INSERTION = auto()
    INFRAME_DELETION = auto()
    MISSENSE_VARIANT = auto()
    SPLICE_REGION_VARIANT = auto()
    STOP_RETAINED_VARIANT = auto()
    SYNONYMOUS_VARIANT = auto()
    CODING_SEQUENCE_VARIANT = auto()
    """A change in the CDS whose effect on the protein is unknown."""
    FIVE_PRIME_UTR_VARIANT = auto()
    THREE_PRIME_UTR_VARIANT = auto()
    NON_CODING_TRANSCRIPT_EXON_VARIANT = auto()
    INTRON_VARIANT = auto()


SPLICE_SITE_TERMS = Consequence.SPLICE_ACCEPTOR_VARIANT | Consequence.SPLICE_DONOR_VARIANT

_TERM_NAMES = {term: name.lower() for name, term in Consequence.__members__.items()} | {
    Consequence.FIVE_PRIME_UTR_VARIANT: "5_prime_UTR_variant",
    Consequence.THREE_PRIME_UTR_VARIANT: "3_prime_UTR_variant",
}


def format_consequence(terms: int) -> str:
    """Join the names of a `Consequence` value's terms with `&`, the most severe first."""
    return "&".join(name for term, name in _TERM_NAMES.items() if terms & term.value)
