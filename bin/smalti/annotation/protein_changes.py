"""The effect of an edit on a protein: its consequence, and its description in HGVS nomenclature."""

import functools
import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from smalti.annotation.consequence_terms import Consequence
from smalti.genome.bases import N, encode_bases

CODON_LENGTH = 3
_BASES = "ACGT"
_CODONS = tuple(map("".join, itertools.product(_BASES, repeat=CODON_LENGTH)))
_STOP = "*"
_UNKNOWN_RESIDUE = "X"
_STANDARD_RESIDUES = "KNKNTTTTRSRSIIMIQHQHPPPPRRRRLLLLEDEDAAAAGGGGVVVV*Y*YSSSS*CWCLFLF"
_STANDARD_CODE = dict(zip(_CODONS, _STANDARD_RESIDUES, strict=True))
_VERTEBRATE_MITOCHONDRIAL_CODE = _STANDARD_CODE | {"AGA": _STOP, "AGG": _STOP, "ATA": "M", "TGA": "W"}
_SELENOCYSTEINE_CODON = "TGA"
_THREE_LETTER_CODES = str.maketrans(
    {
        **{"A": "Ala", "C": "Cys", "D": "Asp", "E": "Glu", "F": "Phe", "G": "Gly", "H": "His", "I": "Ile"},
        **{"K": "Lys", "L": "Leu", "M": "Met", "N": "Asn", "P": "Pro", "Q": "Gln", "R": "Arg", "S": "Ser"},
        **{"T": "Thr", "U": "Sec", "V": "Val", "W": "Trp", "X": "Xaa", "Y": "Tyr", "*": "Ter"},
    }
)


class ProteinChange(NamedTuple):
    """The predicted effect of an edit in a CDS."""

    consequence: Consequence
    hgvs: str


UNKNOWN_CHANGE = ProteinChange(Consequence.CODING_SEQUENCE_VARIANT, "p.?")


def _format_residues(residues: str) -> str:
    return residues.translate(_THREE_LETTER_CODES)


class CodingSequence:
    """A transcript's sequence from its first codon to its 3' end, and the protein that it encodes."""

    def __init__(
        self, bases: str, coding_length: int, has_start_codon: bool = True, is_mitochondrial: bool = False
    ) -> None:
        """Translate the CDS.

        Args:
            bases: The CDS and then the 3' UTR, in upper case. N completes a partial first codon.
            coding_length: The length of the CDS, with its stop codon.
            has_start_codon: False if the 5' end of the CDS is unknown.
        """
        self._bases = bases
        self._coding_length = coding_length
        self._has_start_codon = has_start_codon
        self._is_mitochondrial = is_mitochondrial
        self._genetic_code = _VERTEBRATE_MITOCHONDRIAL_CODE if is_mitochondrial else _STANDARD_CODE
        self._protein = self._translate_reference()

    def _translate_reference(self) -> str:
        protein = self._translate(self._bases[: self._coding_length], is_stop_final=False)
        if self._has_start_codon and protein:
            protein = "M" + protein[1:]  # also from a start codon other than ATG
        # An annotated CDS reads through its internal stop codons, which as a rule encode selenocysteine.
        while (index := protein.find(_STOP, 0, -1)) >= 0:
            is_selenocysteine = self._bases.startswith(_SELENOCYSTEINE_CODON, index * CODON_LENGTH)
            protein = (
                protein[:index] + ("U" if is_selenocysteine else _UNKNOWN_RESIDUE) + protein[index + 1 :]
            )
        return protein

    def _translate(self, bases: str, is_stop_final: bool = True) -> str:
        """Translate the whole codons of `bases`; up to and including the first stop if `is_stop_final`."""
        residues = []
        for offset in range(0, len(bases) - CODON_LENGTH + 1, CODON_LENGTH):
            residue = self._genetic_code.get(bases[offset : offset + CODON_LENGTH], _UNKNOWN_RESIDUE)
            residues.append(residue)
            if residue == _STOP and is_stop_final:
                break
        return "".join(residues)

    def predict_change(self, start: int, end: int, inserted_bases: str) -> ProteinChange:
        """Return the effect of replacing the bases `[start, end)`, which overlap the CDS.

        Args:
            start: 0-based from the first codon; negative for an edit that begins in the 5' UTR.
        """
        bases = self._bases
        protein = self._protein
        if start < CODON_LENGTH and self._has_start_codon:
            edited_bases = bases[:start] + inserted_bases + bases[end : end + CODON_LENGTH]
            if start < 0 or edited_bases[:CODON_LENGTH] != bases[:CODON_LENGTH]:
                return ProteinChange(Consequence.START_LOST, "p.(Met1?)")
        start_index = start // CODON_LENGTH
        end_index = -(-end // CODON_LENGTH)
        if not 0 <= start_index < len(protein) or _UNKNOWN_RESIDUE in protein[start_index:end_index]:
            return UNKNOWN_CHANGE

        edited_prefix = bases[start_index * CODON_LENGTH : start] + inserted_bases
        residue_change, frame_change = divmod(len(inserted_bases) - (end - start), CODON_LENGTH)
        if not frame_change and end_index <= len(protein):
            residues = self._translate(edited_prefix + bases[end : end_index * CODON_LENGTH])
            if residues.endswith(_STOP) or not protein[start_index:end_index].endswith(_STOP):
                return self._describe_in_frame_change(start_index, end_index, residues, residue_change)
        residues = self._translate(edited_prefix + bases[end:])
        return self._describe_new_terminus(start_index, residues, is_frameshift=bool(frame_change))

    def _format_range(self, start_index: int, end_index: int) -> str:
        """Return the HGVS location of the reference residues `[start_index, end_index)`."""
        first_residue = f"{_format_residues(self._protein[start_index])}{start_index + 1}"
        if end_index - start_index == 1:
            return first_residue
        return f"{first_residue}_{_format_residues(self._protein[end_index - 1])}{end_index}"

    def _find_first_difference(self, start_index: int, residues: str) -> int:
        """Return the index of the first residue that differs when `residues` are put at `start_index`."""
        index = start_index
        for residue in residues:
            if index == len(self._protein) or residue != self._protein[index]:
                break
            index += 1
        return index

    def _describe_in_frame_change(
        self, start_index: int, end_index: int, residues: str, residue_change: int
    ) -> ProteinChange:
        """Describe the replacement of `[start_index, end_index)` by `residues`, which end at any stop.

        Args:
            residue_change: The number of codons inserted, less the number deleted.
        """
        protein = self._protein
        if _UNKNOWN_RESIDUE in residues:
            return UNKNOWN_CHANGE
        if residues == protein[start_index:end_index]:
            has_stop = residues.endswith(_STOP)
            terms = Consequence.STOP_RETAINED_VARIANT if has_stop else Consequence.SYNONYMOUS_VARIANT
            return ProteinChange(terms, f"p.({self._format_range(start_index, end_index)}=)")

        terms = Consequence.INFRAME_INSERTION if residue_change > 0 else Consequence.INFRAME_DELETION
        new_suffix = residues if residues.endswith(_STOP) else residues + protein[end_index:]
        is_truncated = start_index + len(new_suffix) < len(protein) + residue_change
        if is_truncated:
            terms = terms | Consequence.STOP_GAINED if residue_change else Consequence.STOP_GAINED
        elif not residue_change:
            terms = Consequence.MISSENSE_VARIANT

        # Skipping the common prefix first gives the most C-terminal description, as the 3' rule requires.
        index = self._find_first_difference(start_index, new_suffix)
        new_suffix = new_suffix[index - start_index :]
        if index == len(protein):
            return ProteinChange(terms, "p.?")
        if new_suffix == _STOP:
            return ProteinChange(terms, f"p.({self._format_range(index, index + 1)}Ter)")
        if protein[index] == _STOP:
            return ProteinChange(terms, self._format_extension(new_suffix))
        if is_truncated:
            return ProteinChange(terms, self._format_replacement(index, max(end_index, index), new_suffix))
        end_index = max(end_index, index, index - residue_change)
        inserted_residues = new_suffix[: end_index - index + residue_change]
        while end_index > index and inserted_residues.endswith(protein[end_index - 1]):
            end_index -= 1
            inserted_residues = inserted_residues[:-1]
        return ProteinChange(terms, self._format_replacement(index, end_index, inserted_residues))

    def _format_replacement(self, start_index: int, end_index: int, residues: str) -> str:
        """Return the substitution, deletion, duplication, insertion or delins of the given residues."""
        if start_index < end_index:
            location = self._format_range(start_index, end_index)
            is_substitution = len(residues) == end_index - start_index == 1
            operation = "" if is_substitution else "delins" if residues else "del"
            return f"p.({location}{operation}{_format_residues(residues)})"
        if self._protein.endswith(residues, 0, start_index):
            return f"p.({self._format_range(start_index - len(residues), start_index)}dup)"
        if not start_index:
            return "p.?"
        return f"p.({self._format_range(start_index - 1, start_index + 1)}ins{_format_residues(residues)})"

    def _format_extension(self, residues: str) -> str:
        """Return the replacement of the stop codon by `residues`."""
        stop_position = len(residues) - 1 if residues.endswith(_STOP) else "?"
        return f"p.(Ter{len(self._protein)}{_format_residues(residues[0])}extTer{stop_position})"

    def _describe_new_terminus(self, start_index: int, residues: str, is_frameshift: bool) -> ProteinChange:
        """Describe the replacement of every residue from `start_index`, by a frameshift or a lost stop."""
        protein = self._protein
        index = self._find_first_difference(start_index, residues)
        residues = residues[index - start_index :]
        if index == len(protein):
            if not protein.endswith(_STOP):
                return UNKNOWN_CHANGE
            return ProteinChange(Consequence.STOP_RETAINED_VARIANT, f"p.(Ter{index}=)")
        is_stop_changed = protein[index] == _STOP
        terms = Consequence.FRAMESHIFT_VARIANT if is_frameshift else Consequence.STOP_LOST
        if is_stop_changed:
            terms = Consequence.STOP_LOST
        if not residues:
            return ProteinChange(terms, "p.?")
        if is_stop_changed:
            return ProteinChange(terms, self._format_extension(residues))
        location = self._format_range(index, index + 1)
        if residues == _STOP:
            terms = terms | Consequence.STOP_GAINED if is_frameshift else Consequence.STOP_GAINED
            return ProteinChange(terms, f"p.({location}Ter)")
        stop_position = len(residues) if residues.endswith(_STOP) else "?"
        return ProteinChange(terms, f"p.({location}{_format_residues(residues[0])}fsTer{stop_position})")

    def _classify_codon_snvs(self, index: int) -> NDArray[np.int32]:
        """Return the consequences of shape (base of the codon, ALT code); 0 where ALT is REF."""
        offsets = range(index * CODON_LENGTH, min((index + 1) * CODON_LENGTH, self._coding_length))
        consequences = [
            [
                0 if alt == self._bases[offset] else self.predict_change(offset, offset + 1, alt).consequence
                for alt in _BASES
            ]
            for offset in offsets
        ]
        return np.array(consequences, np.int32)

    def classify_all_snvs(self) -> NDArray[np.int32]:
        """Return the consequence that `predict_change` gives each SNV of the CDS.

        Returns:
            Shape (CDS base, ALT code); 0 where ALT is REF.
        """
        codon_count = len(self._protein)
        base_codes = encode_bases(self._bases[: codon_count * CODON_LENGTH]).reshape(-1, CODON_LENGTH)
        codon_codes = np.ravel_multi_index(tuple(base_codes.T), (N,) * CODON_LENGTH, mode="clip")
        consequences = np.empty((self._coding_length, len(_BASES)), np.int32)
        codon_consequences = _tabulate_codon_snvs(self._is_mitochondrial)[codon_codes]
        consequences[: base_codes.size] = codon_consequences.reshape(-1, len(_BASES))
        # The table does not apply to the first codon, a stop codon, a partial one, or one with N.
        is_exceptional = np.isin(np.frombuffer(self._protein.encode(), "S1"), (b"*", b"U", b"X"))
        partial_indexes = range(codon_count, -(-self._coding_length // CODON_LENGTH))
        for index in {0, *np.flatnonzero(is_exceptional).tolist(), *partial_indexes}:
            consequences[index * CODON_LENGTH : (index + 1) * CODON_LENGTH] = self._classify_codon_snvs(index)
        return consequences


@functools.cache
def _tabulate_codon_snvs(is_mitochondrial: bool) -> NDArray[np.int32]:
    """Return the consequences of shape (codon, base of the codon, ALT code) inside a CDS."""
    bases = f"ATG{''.join(_CODONS)}TAA"
    sequence = CodingSequence(bases, len(bases), is_mitochondrial=is_mitochondrial)
    return np.array([sequence._classify_codon_snvs(index + 1) for index in range(len(_CODONS))])
