"""What headings and names say about a table. Every pattern is for `fullmatch`."""

import re
from collections.abc import Sequence
from enum import Enum, auto


class Heading(Enum):
    GENES = auto()
    SAMPLES = auto()
    NAMES = auto()  # of either
    ABOUT_GENES = auto()
    ABOUT_SAMPLES = auto()
    SUMMARY = auto()
    OTHER = auto()


NAMING = (Heading.GENES, Heading.SAMPLES, Heading.NAMES)

# Headings are matched in lower case, without spaces and punctuation.
_GENE = (
    "genes?|probes?|probeset|features?|transcripts?|tx(id|name)|proteins?|mirna|locus|symbols?|variables?|entrez|ensembl|hgnc|"
    "hugo|mgi|ncbi|refseq|uniprot|flybase|external|official|tracking"
)
_SAMPLE = "samples?|cells?|barcodes?|patients?|subjects?|donors?|individuals?|participants?|specimens?|observations?"
_ID = "ids?|names?|identifiers?|accession|stable|short|version|tag|number|num|no"
_OF_GENE = (
    "length|len|width|size|start|end|stop|pos|position|tss|chr|chrom|chromosome|seqnames?|strand|gc|biotype|"
    "description|desc|taxid|taxon"
)
_QUALIFIER = (
    f"{_GENE}|{_ID}|eff|effective|exons?|exonic|cds|coding|union|merged|mean|median|content|percent(age)?|k?bp?"
)
HEADINGS = {
    Heading.GENES: re.compile(f"({_GENE})({_GENE}|{_ID})*|idref|targetid"),
    Heading.SAMPLES: re.compile(f"({_SAMPLE})({_SAMPLE}|{_ID})*|obs|geoaccession"),
    Heading.NAMES: re.compile(r"|id|names?|identifier|accession|index|rowid|rownames?|unnamed\d+|indexlevel\d+"),
    Heading.ABOUT_GENES: re.compile(
        f"({_QUALIFIER})*({_OF_GENE})({_OF_GENE}|{_QUALIFIER})*|"
        "basemean|log2?(fc|foldchange)|foldchange|lfcse|stat|pval(ue)?|padj|adjpval|qval(ue)?|fdr|aveexpr|logcpm"
    ),
    Heading.ABOUT_SAMPLES: re.compile(
        f"(batch|group|condition|replicate|lane|plate|cluster|class|label|celltype|lib(rary)?size|sizefactors?)({_ID})?"
    ),
    Heading.SUMMARY: re.compile("(grand|row|col)?(totals?|sums?|means?|average|median)(counts?|reads)?"),
}
_PUNCTUATION = re.compile(r"[\W_]+")

# The counters of HTSeq, of HTSeq before it added the underscores, and of STAR.
COUNTER = re.compile(
    "__.+|no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique|"
    "N_(unmapped|multimapping|noFeature|ambiguous)"
)
SUMMARY_ROW = re.compile(f"{COUNTER.pattern}|(?i:(grand )?totals?|sum|mean|average|median):?")
_MONTH = "(?i:jan|feb|mar|apr|sep|oct|nov|dec)"
DATE = re.compile(rf"\d\d?[-. ]+{_MONTH}(-\d+)?|{_MONTH}-\d\d|\d{{4}}-\d\d-\d\d|\d\d?/\d\d?/\d{{2,4}}")

GENE_ID = re.compile(
    r"ENS[A-Z]*[GTP]\d{6,}.*|FB(gn|tr)\d+|WBGene\d+|AT[1-5CM]G\d{5}.*|Y[A-P][LR]\d{3}[WC].*|[NX][MR]_\d+.*|.+_at|"
    r"ILMN_\d+|A_\d\d_P\d+|cg\d{8}|[a-z]{3}-(miR|mir|let)-.+|gene[-:].+|(?i:(gene|probe)[ _.-]?\d+)"
)
SAMPLE_ID = re.compile(
    r"GSM\d+.*|[SED]R[RXS]\d{5,}.*|SAM[NED]A?\d+|(TCGA|GTEX)[-.].+|(.*[_:-])?[ACGT]{12,}([_.-].*)?|"
    r"(?i:.+\.(bam|sam|cel)(\.gz)?|(sample|cell|patient|subject|donor)[ _.-]?(\d+|[a-z])|.+[_.-]rep[_.-]?\d+)"
)
# Large families and much-studied genes of human and mouse. No CD antigens, since sorted cells are named after them.
GENE_SYMBOL = re.compile(
    r"(ZNF|TMEM|CCDC|LINC|LOC|MIR|KIAA|M?RP[LS]|KRT|CXCL|ADAMTS|ADAM|USP|DDX|TRIM|RAB)\d+[A-Z]?|C\d+orf\d+|.+-AS\d|"
    r"(SLC|COL|CYP)\d+[A-Z]\d+|(ABC|NDUF|PSM|HOX|FOX|HSP)[A-Z]\d+|HLA-\w+|MT-(ND|CO|ATP)\d|\d{7}[A-Z]\d\dRik|"
    r"ACTB|GAPDH|B2M|TP53|TRP53|MYC|EGFR|ERBB2|ESR1|BRCA[12]|KRAS|PTEN|AKT1|STAT[1-6]|TNF|VEGFA|MKI67|A1BG|A2M|MALAT1",
    re.IGNORECASE,
)
# WT_1, S2, V3: how replicates and unnamed columns are numbered.
NUMBERED = re.compile(r".*[ _.-]\d{1,3}|[SsVv]?\d+[A-Za-z]?|(?i:(wt|ko|ctrl|control|treated|case|rep)\d+)")


def heading(text: str) -> Heading:
    key = _PUNCTUATION.sub("", text.lower()) or text
    if text == "...1":  # readr's name for an empty heading
        return Heading.NAMES
    return next((kind for kind, pattern in HEADINGS.items() if pattern.fullmatch(key)), Heading.OTHER)


def mostly(pattern: re.Pattern[str], names: Sequence[str]) -> bool:
    some = names[:: len(names) // 200 + 1]
    return 2 * sum(1 for name in some if pattern.fullmatch(name)) > len(some)


def are_row_numbers(names: Sequence[str]) -> bool:
    """As R and pandas write them for rows that have no names."""
    return any(all(name == str(number) for number, name in enumerate(names, start)) for start in (0, 1))
