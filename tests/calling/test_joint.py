"""`smalti-mosaic joint` on a simulated family."""

import csv
import itertools
import json
from dataclasses import replace

import numpy as np
import pysam
import pytest

from smalti.core.errors import InputError
from smalti.simulate.genome import make_genome
from smalti.simulate.inheritance import FIRST_HAPLOTYPE, SECOND_HAPLOTYPE, create_child
from smalti.simulate.people import draw_person, plant_mosaics, truth
from smalti.simulate.reads import simulate_reads
from smalti.simulate.settings import Library
from smalti.simulate.variants import NO_VARIANTS, merge_variants
from tests.alignment.bams import BamBuilder
from tests.calling.calls import run_call, run_mosaic, write_sites
from tests.pipeline.server import serve_http
from tests.simulate.support import get_mosaic_vafs
from tests.support import read_tsv

PATERNAL = FIRST_HAPLOTYPE
MATERNAL = SECOND_HAPLOTYPE
CLASS_SIZE = 10
MIN_SPACING = 150
TRIO = "f son father mother 1\n"
# The origin, the individual in whom it arose, and the parent, by class.
NEW_CLASSES = {
    **dict.fromkeys(
        ["postzygotic", "postzygotic_indel", "postzygotic_mnv"], ("postzygotic", "son", "mother")
    ),
    **dict.fromkeys(["de_novo", "de_novo_indel", "de_novo_mnv", "de_novo_y"], ("de_novo", "son", "father")),
    "de_novo_x": ("de_novo", "son", "mother"),
    "transmitted": ("parental_mosaic", "mother", "mother"),
}


class SimulatedFamily:
    """Two parents, a son and a daughter. New variants are in named classes."""

    def __init__(self, directory):
        self.directory = directory
        self.fasta = directory / "ref.fa"
        self.genome = make_genome(self.fasta, {"chr1": 100_000, "chrX": 25_000, "chrY": 6000}, 3)
        self.father = draw_person(self.genome, 1, "male")
        self.mother = draw_person(self.genome, 2, "female")
        self.son = create_child(self.father, self.mother, "male")
        self.daughter = create_child(self.father, self.mother, "female", SECOND_HAPLOTYPE)
        vafs = [0.1] * 4 * CLASS_SIZE
        self._pools = {
            "": self._draw_pool("chr1", [0.1] * 200),
            "x": self._draw_pool("chrX", [0.1] * 200),
            "y": self._draw_pool("chrY", [0.1] * 900),
            "indel": self._draw_pool("chr1", [], indel_fractions=vafs),
            "mnv": self._draw_pool("chr1", [], mnv_fractions=vafs),
        }
        self._used_positions = []
        self._classes = {}

    def _draw_pool(self, contig, *arguments, **options):
        variants = plant_mosaics(self.genome, self.father, *arguments, 5, **options).mosaics[contig]
        variants = variants[~np.isin(variants["pos"], self.mother.germline[contig]["pos"])]
        return contig, filter(self._reserve_position, np.random.default_rng(0).permutation(variants))

    def _reserve_position(self, variant):
        """Accept a variant unless a read could also have an earlier one."""
        is_isolated = all(abs(variant["pos"] - position) > MIN_SPACING for position in self._used_positions)
        if is_isolated:
            self._used_positions.append(variant["pos"])
        return is_isolated

    def _get_class(self, name):
        """Return the contig and variants of a class. Its name may end in a key of the pools."""
        if name not in self._classes:
            contig, variants = self._pools.get(name.rpartition("_")[2], self._pools[""])
            self._classes[name] = (contig, np.array(list(itertools.islice(variants, CLASS_SIZE))))
        return self._classes[name]

    def add_variants(self, individual, **classes):
        """Return `individual` with each class at its (cell fraction, haplotype mask)."""
        mosaics = {}
        for name, (cell_fraction, haplotype_mask) in classes.items():
            contig, variants = self._get_class(name)
            variants = variants.copy()
            variants["cell_fraction"] = cell_fraction
            variants["haplotype_mask"] = haplotype_mask
            mosaics[contig] = merge_variants(mosaics.get(contig, NO_VARIANTS), variants)
        return replace(individual, mosaics=mosaics)

    def get_sites(self, name):
        return set(get_mosaic_vafs(self.genome, self.add_variants(self.son, **{name: (1, 1)})))

    def sequence(self, name, individual, depth=60, **classes):
        seed = len(list(self.directory.glob("*.bam")))
        individual = self.add_variants(individual, **classes)
        simulate_reads(
            self.genome, individual, Library(depth=depth), self.directory / f"{name}.bam", name, seed
        )

    def call(self, directory, samples, pedigree=None, **options):
        """Return the records by site. A sample is its name, or `NAME,INDIVIDUAL,STATUS`."""
        rows = [f"{self.directory / sample.split(',')[0]}.bam,{sample}" for sample in samples]
        rows = [row + "," * (3 - row.count(",")) for row in rows]
        (directory / "samples.csv").write_text("\n".join(["reads,sample,individual,status", *rows]))
        if pedigree:
            options["pedigree"] = directory / "family.ped"
            options["pedigree"].write_text(pedigree)
        run_mosaic(
            "joint", directory / "samples.csv", fasta=self.fasta, out=directory / "joint.vcf.gz", **options
        )
        with pysam.VariantFile(directory / "joint.vcf.gz") as file:
            return {(record.chrom, record.pos, record.ref, record.alts[0]): record for record in file}


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    family = SimulatedFamily(tmp_path_factory.mktemp("family"))
    son_classes = {
        **{name: (1, PATERNAL) for name in NEW_CLASSES if name.startswith("de_novo")},
        **{name: (0.4, MATERNAL) for name in NEW_CLASSES if name.startswith("postzygotic")},
    }
    family.sequence("son", family.son, **son_classes, transmitted=(1, MATERNAL), recurrent=(0.2, 1))
    family.sequence("father", family.father, 50, recurrent=(0.2, 1))
    family.sequence("mother", family.mother, 70, transmitted=(0.2, 1), recurrent=(0.2, 1))
    family.sequence("stranger", draw_person(family.genome, 9, "male"), 40, postzygotic=(0.3, 1))
    family.sequence("blood", family.mother, trace=(0.1, 1))
    family.sequence("lesion", family.mother, clonal=(1, 1), fixed=(1, PATERNAL | MATERNAL), trace=(0.8, 1))
    family.sequence("daughter", family.daughter, 40, de_novo=(1, PATERNAL), daughters_x=(1, MATERNAL))
    return family


@pytest.fixture(scope="module")
def trio_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("trio")


@pytest.fixture(scope="module")
def trio(family, trio_directory):
    return family.call(trio_directory, ["son", "father", "mother"], TRIO)


def select_passing(records, origin=None):
    return {
        site: record
        for site, record in records.items()
        if "PASS" in record.filter and origin in (None, record.info["ORIGIN"])
    }


def read_summary(directory):
    return json.loads((directory / "joint.joint.json").read_text())


@pytest.mark.parametrize("name", NEW_CLASSES)
def test_new_variants_pass_with_their_origin(family, trio, name):
    origin, individual, parent = NEW_CLASSES[name]
    records = [
        record for site, record in select_passing(trio, origin).items() if site in family.get_sites(name)
    ]
    assert len(records) >= 8
    assert {record.info["INDIVIDUAL"] for record in records} == {individual}
    assert {record.info["PARENT"] for record in records if "PARENT" in record.info} == {parent}


def test_nothing_else_passes(family, trio):
    assert set(select_passing(trio)) <= set().union(*map(family.get_sites, NEW_CLASSES))
    assert {trio[site].info["ORIGIN"] for site in family.get_sites("recurrent")} == {"artifact"}
    assert all(sum(record.info["ORIGIN_PROB"]) == pytest.approx(1, abs=1e-3) for record in trio.values())


def test_de_novo_variant_bounds_the_parents_vafs(family, trio):
    record = trio[min(family.get_sites("de_novo"))]
    assert [sample["GT"] for sample in record.samples.values()] == [(0, 1), (0, 0), (0, 0)]
    for role in ("father", "mother"):
        depth = record.samples[role]["DP"]
        assert record.info[f"{role.upper()}_AF_MAX"] == pytest.approx(3.84 / (depth + 3.84), rel=0.01)


def test_one_sample_passes_what_call_does(family, tmp_path):
    calls = run_call(family.directory / "son.bam", family.fasta, tmp_path / "son.vcf.gz")
    records = select_passing(family.call(tmp_path, ["son"]))
    assert set(records) == calls.passing_sites
    assert records
    for site, record in records.items():
        assert record.qual == pytest.approx(calls.by_site[site].qual, rel=1e-3)


def test_result_is_independent_of_threads_and_row_order(family, trio, tmp_path):
    records = family.call(tmp_path, ["mother", "father", "son"], TRIO, threads=2)
    assert {site: (record.qual, record.info["ORIGIN"]) for site, record in records.items()} == {
        site: (record.qual, record.info["ORIGIN"]) for site, record in trio.items()
    }
    assert [pair["verdict"] for pair in read_summary(tmp_path)["parentage"]] == ["consistent"] * 2


def test_stages_give_the_same_files_in_any_number_of_shards(family, trio, trio_directory, tmp_path):
    samplesheet = trio_directory / "samples.csv"
    options = {"fasta": family.fasta, "profile": tmp_path / "profile.parquet"}
    pedigree = trio_directory / "family.ped"
    run_mosaic("joint-profile", samplesheet, fasta=family.fasta, pedigree=pedigree, out=options["profile"])
    # There are fewer tiles than shards, so some shards are empty.
    shard_paths = [tmp_path / f"{number}.parquet" for number in range(1, 13)]
    for path in shard_paths:
        run_mosaic("joint-scan", samplesheet, **options, shard=f"{path.stem}/{len(shard_paths)}", out=path)
    with pytest.raises(InputError, match="each of its 12 shards is needed once"):
        run_mosaic("joint-genotype", *shard_paths[1:], **options, out=tmp_path / "joint.vcf.gz")
    run_mosaic("joint-genotype", *reversed(shard_paths), **options, out=tmp_path / "joint.vcf.gz")
    for name in ("joint.vcf.gz", "joint.joint.tsv", "joint.joint.json"):
        assert (tmp_path / name).read_bytes() == (trio_directory / name).read_bytes()


def test_table_has_a_row_for_each_carrier_and_counts_no_relative(family, trio, trio_directory, tmp_path):
    run_mosaic("table", trio_directory / "joint.vcf.gz", out=tmp_path / "calls.tsv")
    rows_by_site = {}
    for row in read_tsv(tmp_path / "calls.tsv"):
        rows_by_site.setdefault((row["chrom"], int(row["pos"]), row["ref"], row["alt"]), []).append(row)
        assert (row["unrelated_carriers"], row["unrelated_with_reads"]) == ("0", "0")
    assert rows_by_site.keys() == select_passing(trio).keys()
    site = max(select_passing(trio, "parental_mosaic"), key=lambda site: trio[site].samples["mother"]["AF"])
    assert [row["sample"] for row in rows_by_site[site]] == ["mother", "son"]
    for row in rows_by_site[site]:
        sample = trio[site].samples[row["sample"]]
        assert (row["origin"], row["origin_individual"]) == ("parental_mosaic", "mother")
        assert (int(row["alt_count"]), float(row["af_hi"])) == (
            sample["AD"][1],
            pytest.approx(sample["AF_CI"][1]),
        )


def test_sibling_and_unrelated_individual_change_the_origins(family, tmp_path):
    samples = ["son", "daughter", "father", "mother", "stranger"]
    records = family.call(tmp_path, samples, TRIO + "f daughter father mother 2\n")

    def count_passing(name, origin=None):
        return len(family.get_sites(name) & select_passing(records, origin).keys())

    # An allele that both children have arose in a parent, although no parent's reads show it.
    assert count_passing("de_novo", "parental_mosaic") >= 8
    assert count_passing("de_novo_indel", "de_novo") >= 8
    assert count_passing("daughters_x", "de_novo") >= 7
    # These pass in the trio, but the stranger shows them too, in about five fragments.
    assert count_passing("postzygotic") <= 3
    assert count_passing("postzygotic_mnv", "postzygotic") >= 8
    assert [sample["family"] for sample in read_summary(tmp_path)["samples"]] == [*["son"] * 4, "stranger"]


def test_duo_leaves_the_missing_parent_as_a_source(family, tmp_path):
    passing_sites = set(select_passing(family.call(tmp_path, ["son", "mother"], "f son 0 mother 1\n")))
    assert not passing_sites & family.get_sites("de_novo")
    assert len(passing_sites & family.get_sites("de_novo_x")) >= 8


def test_every_supplied_candidate_has_a_record(family, tmp_path):
    inherited_sites = [
        (row["contig"], row["pos"] + 1, row["ref"], row["alt"])
        for row in truth(family.genome, family.son).to_pylist()
        if len(row["ref"]) == len(row["alt"])
    ]
    uncallable_site = ("chr1", 500, "A", "<DEL>")
    sites = [*inherited_sites, *family.get_sites("de_novo"), uncallable_site]
    candidates = write_sites(tmp_path / "sites.vcf", sorted(sites))
    records = family.call(tmp_path, ["son", "father", "mother"], TRIO, candidates=candidates)
    assert set(records) == set(sites)
    assert set(select_passing(records)) <= family.get_sites("de_novo")
    origins = [records[site].info["ORIGIN"] for site in inherited_sites]
    assert origins.count("inherited") >= 0.97 * len(origins)


def test_streamed_reads_give_the_same_files(family, tmp_path):
    names = ["son", "mother"]
    pedigree = "f son 0 mother 1\n"
    (tmp_path / "regions.bed").write_text("chrX\t0\t25000\n")
    assert select_passing(family.call(tmp_path, names, pedigree, regions=tmp_path / "regions.bed"))
    samplesheet = tmp_path / "urls.csv"
    options = {"fasta": family.fasta, "profile": tmp_path / "profile.parquet"}
    with serve_http(family.directory) as server:
        rows = [f"{name},{server.url}/{name}.bam?signature=1\n" for name in names]
        samplesheet.write_text("".join(["sample,reads\n", *rows]))
        run_mosaic(
            "joint-profile",
            samplesheet,
            fasta=family.fasta,
            pedigree=tmp_path / "family.ped",
            regions=tmp_path / "regions.bed",
            out=options["profile"],
        )
        run_mosaic("joint-scan", samplesheet, **options, threads=2, out=tmp_path / "1.parquet")
    run_mosaic("joint-genotype", tmp_path / "1.parquet", **options, out=tmp_path / "streamed.vcf.gz")
    for suffix in (".vcf.gz", ".joint.tsv", ".joint.json"):
        assert (tmp_path / f"streamed{suffix}").read_bytes() == (tmp_path / f"joint{suffix}").read_bytes()


def test_every_hotspot_has_a_record(family, tmp_path):
    inside_site, *_, outside_site = sorted(family.get_sites("clonal"))
    (tmp_path / "regions.bed").write_text(f"chr1\t0\t{inside_site[1] + 1}\n")
    hotspots = write_sites(tmp_path / "hotspots.vcf", [inside_site, outside_site])
    records = family.call(tmp_path, ["son", "stranger"], regions=tmp_path / "regions.bed", hotspots=hotspots)
    assert records[inside_site].info["HOTSPOT"]
    assert all(sample["AD"][0] > 20 for sample in records[inside_site].samples.values())
    assert list(records[outside_site].filter) == ["OutsideRegions"]


def test_wrong_parent_is_an_error(family, tmp_path):
    with pytest.raises(InputError, match=r"stranger is not the father of son: [^;]*; check"):
        family.call(tmp_path, ["son", "stranger", "mother"], "f son stranger mother 1\n")
    assert not list(tmp_path.glob("joint*"))


def test_pedigree_of_other_individuals_is_an_error(family, tmp_path):
    with pytest.raises(InputError, match="expected the IDs of the individuals"):
        family.call(tmp_path, ["son", "father"], "f a b c 1\n")


def test_tissue_without_the_allele_lets_any_vaf_pass(family, tmp_path):
    passing_sites = set(
        select_passing(family.call(tmp_path, ["blood,donor,0", "lesion,donor,1"]), "postzygotic")
    )
    classes = [family.get_sites(name) for name in ("clonal", "fixed", "trace")]
    assert all(len(sites & passing_sites) >= 8 for sites in classes)
    assert passing_sites <= set().union(*classes)


def test_evidence_in_several_tissues_adds_up(tmp_path):
    bam = BamBuilder(tmp_path)
    candidates = write_sites(tmp_path / "sites.vcf", [bam.cover_site(1500, 95, 5)])
    reads, fasta = bam.write()

    def compute_count_odds(*tissues):
        rows = "".join(f"{tissue},donor,{reads}\n" for tissue in tissues)
        (tmp_path / "samples.csv").write_text(f"sample,individual,reads\n{rows}")
        run_mosaic(
            "joint", tmp_path / "samples.csv", fasta=fasta, candidates=candidates, out=tmp_path / "out.vcf.gz"
        )
        return next(pysam.VariantFile(tmp_path / "out.vcf.gz")).info["COUNT_ODDS"]

    assert compute_count_odds("blood", "skin", "hair") > compute_count_odds("blood") + 5


def test_lost_haplotype_does_not_make_germline_variants_pass(family, tmp_path):
    variants = family.mother.germline["chr1"]
    variants = variants[variants["haplotype_mask"] & 1 > 0]
    variants["haplotype_mask"] = PATERNAL | MATERNAL
    family.sequence("loh", replace(family.mother, germline=family.mother.germline | {"chr1": variants}))
    records = family.call(tmp_path, ["blood,donor", "loh,donor"])
    assert sum(record.info["ORIGIN"] == "inherited" for record in records.values()) > 20
    assert set(select_passing(records)) <= family.get_sites("trace")
    assert not any("Sample swap" in warning for warning in read_summary(tmp_path)["warnings"])


@pytest.mark.parametrize("samples", [["blood,donor", "father,donor"], ["blood", "father,BLOOD"]])
def test_tissue_of_another_individual_is_a_swap(family, tmp_path, samples):
    sites = write_sites(tmp_path / "sites.vcf", sorted(family.get_sites("trace")))
    family.call(tmp_path, samples, "f donor 0 0 2\nf blood 0 0 2\n", candidates=sites, force_sex=True)
    assert [pair["verdict"] for pair in read_summary(tmp_path)["pairs"]] == ["swap"]


def test_recount_accepts_the_relatives_of_a_pedigree(family, tmp_path):
    (tmp_path / "family.ped").write_text(TRIO)
    reads = [family.directory / f"{name}.bam" for name in ("son", "mother")]
    sites = write_sites(tmp_path / "sites.vcf", sorted(family.get_sites("de_novo")))

    def has_swap(**options):
        run_mosaic("recount", *reads, fasta=family.fasta, sites=sites, out=tmp_path / "out.vcf.gz", **options)
        return "Sample swap" in next(tmp_path.glob("out*.json")).read_text()

    assert has_swap()
    assert not has_swap(pedigree=tmp_path / "family.ped")


def test_recount_warns_of_an_unconfirmed_parent_in_pooled_reads(tmp_path):
    bam = BamBuilder(tmp_path)
    read_groups = [{"ID": lane, "SM": lane} for lane in ("lane1", "lane2")]
    bam.header = pysam.AlignmentHeader.from_dict(bam.header.to_dict() | {"RG": read_groups})
    sites = write_sites(tmp_path / "sites.vcf", [bam.cover_site(1500, 95, 5)])
    reads, fasta = bam.write()
    (tmp_path / "family.ped").write_text(TRIO)
    run_mosaic(
        *("recount", reads, reads, "--sample=son", "--sample=mother"),
        fasta=fasta,
        sites=sites,
        pool_read_groups=True,
        pedigree=tmp_path / "family.ped",
        out=tmp_path / "out.vcf.gz",
    )
    assert "to confirm mother as the mother of son" in next(tmp_path.glob("out*.json")).read_text()


def test_samplesheets_regions_apply_if_all_samples_share_them(tmp_path, caplog):
    bam = BamBuilder(tmp_path)
    sites = write_sites(tmp_path / "sites.vcf", [bam.cover_site(1500, 95, 5)])
    reads, fasta = bam.write()
    (tmp_path / "start.bed").write_text("chr1\t0\t1450\n")
    (tmp_path / "all.bed").write_text("chr1\t0\t2000\n")

    def is_outside_regions(*bed_names, **options):
        rows = "".join(f"tissue{index},donor,{reads},{name}\n" for index, name in enumerate(bed_names))
        (tmp_path / "samples.csv").write_text(f"sample,individual,reads,regions\n{rows}")
        vcf_path = tmp_path / "out.vcf.gz"
        run_mosaic("joint", tmp_path / "samples.csv", fasta=fasta, candidates=sites, out=vcf_path, **options)
        return "OutsideRegions" in next(pysam.VariantFile(vcf_path)).filter

    assert is_outside_regions("start.bed", "start.bed")
    assert not is_outside_regions("start.bed", "start.bed", regions=tmp_path / "all.bed")
    assert "ignoring" not in caplog.text
    assert not is_outside_regions("start.bed", "")
    assert "ignoring the column regions" in caplog.text


def test_model_is_validated_before_the_reads_are_opened(family, tmp_path):
    (tmp_path / "samples.csv").write_text(f"sample,reads\nson,{family.fasta}\n")
    with pytest.raises(InputError, match=r"absent\.safetensors"):
        run_mosaic(
            "joint",
            tmp_path / "samples.csv",
            fasta=family.fasta,
            model=tmp_path / "absent.safetensors",
            out=tmp_path / "out.vcf.gz",
        )


def test_table_decodes_a_comma_in_an_individuals_name(family, tmp_path):
    (tmp_path / "samples.csv").write_text(
        f'sample,individual,reads\nson,"Doe, J",{family.directory}/son.bam\n'
    )
    sites = write_sites(tmp_path / "sites.vcf", sorted(family.get_sites("postzygotic")))
    vcf_path = tmp_path / "out.vcf.gz"
    run_mosaic("joint", tmp_path / "samples.csv", fasta=family.fasta, candidates=sites, out=vcf_path)
    run_mosaic("table", vcf_path, out=tmp_path / "calls.csv")
    rows = csv.DictReader((tmp_path / "calls.csv").read_text().splitlines())
    assert {(row["individual"], row["origin_individual"]) for row in rows} == {("Doe, J", "Doe, J")}
