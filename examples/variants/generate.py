#!/usr/bin/env python3
"""Writes a small reference and twelve samples' reads, with planted variants, to the current folder.

It always writes the same: reference.fa, reads/SAMPLE.fq, samples.txt, and the truth in planted.tsv.
"""

import random
from pathlib import Path

SEED = 1
SAMPLES = [f"s{number:02}" for number in range(1, 13)]
BASES = "ACGT"
GENOME, READ, DEPTH = 6_000, 100, 20
# Few reads cover the genome's ends.
SITES = range(300, GENOME - 300, 150)
SHARE_OF_SITES, ERROR_RATE = 0.3, 0.002
COMPLEMENT = str.maketrans(BASES, BASES[::-1])


def other_than(base: str, rng: random.Random) -> str:
    return rng.choice(BASES.replace(base, ""))


def read_of(genome: str, rng: random.Random) -> tuple[str, str]:
    """Its bases and their qualities, which are low where a base is wrong."""
    start = rng.randrange(GENOME - READ + 1)
    true = genome[start : start + READ]
    if rng.random() < 0.5:
        true = true.translate(COMPLEMENT)[::-1]
    read = "".join(
        other_than(base, rng) if rng.random() < ERROR_RATE else base for base in true
    )
    return read, "".join(
        "I" if base == right else "#" for base, right in zip(read, true)
    )


def main() -> None:
    rng = random.Random(SEED)
    reference = "".join(rng.choices(BASES, k=GENOME))
    variants = {site: other_than(reference[site], rng) for site in SITES}
    Path("reference.fa").write_text(f">chr1\n{reference}\n")
    Path("samples.txt").write_text("".join(f"{sample}\n" for sample in SAMPLES))
    Path("reads").mkdir(exist_ok=True)
    with open("planted.tsv", "w") as planted:
        for sample in SAMPLES:
            own = {
                site: base
                for site, base in variants.items()
                if rng.random() < SHARE_OF_SITES
            }
            for site, base in own.items():
                print(sample, site + 1, reference[site], base, sep="\t", file=planted)
            genome = "".join(own.get(site, base) for site, base in enumerate(reference))
            with open(f"reads/{sample}.fq", "w") as reads:
                for number in range(GENOME * DEPTH // READ):
                    bases, qualities = read_of(genome, rng)
                    reads.write(f"@{sample}.{number}\n{bases}\n+\n{qualities}\n")


if __name__ == "__main__":
    main()
