"""Cuts an arch list into tokens, whichever tool's notation it was copied from."""

import re
import unicodedata
from collections.abc import Iterator

from archwheel.arch.cards import cards_named

# A byte-order mark, a zero-width space, trademark signs, and the quotes of word processors.
_DECORATION = dict.fromkeys([0xFEFF, 0x200B, 0xAE, 0x2122, 0x2018, 0x2019, 0x201C, 0x201D], " ")

_REWRITES = [
    # A whole assignment, and the header of nvidia-smi's CSV.
    (r"(?:export\s+|-D)?(?:TORCH_CUDA_ARCH_LIST|CMAKE_CUDA_ARCHITECTURES|CUDAARCHS)=", " "),
    (r"\b(?:compute_cap|name)\b", " "),
    # What `nvidia-smi -L` and people put around a card's name.
    (r"\bGPU \d+:|\(UUID: [\w-]+\)|\bSFF\b|(?<![\w.])\d{1,2} ?[x\u00d7](?= ?\w)", " "),
    (r"(?<!tegra) [x\u00d7]\d{1,2}\b|memory\.total \[MiB\]|\b\d+ ?MiB\b", " "),
    # Words that come in another order than in the table.
    (r"(?<=[05]00 )\d\d ?GB (?=Ada\b|Blackwell\b)", ""),
    (r"\b(\d{1,2}00) ?PRO\b(?! ?\d{3})", r"PRO \1"),
    (r"(?<=\w) ?\((Pascal|nvgpu)\)", r" \1"),
    # In an nvcc pair only `code=` says what is built.
    (r"(?<!\w)--?(?:gencode|generate-code)\b=?", " "),
    (r"\barch=compute_\d+[af]?\s*,\s*code=", " "),
    (r"(?<!\w)--?(?:arch|gpu-architecture)=", " "),
    # torch.cuda.get_device_capability()
    (r"\(\s*(\d{1,2})\s*,\s*(\d)\s*\)", r" \1.\2 "),
    (r"\s*\+\s*(ptx)\b", r"+\1"),
    (r"\bsm\s+(?=\d)", "sm_"),
    (r"\bada[\s_-]*lovelace\b", "Ada"),
    (r"\b(?:nvidia|geforce|tesla)\s+(?=\w)", " "),
]
# Blanks separate too, except inside a card's name.
_SEPARATORS = re.compile(r"""(?:\\n|[\r\n;,|\\"'`\[\](){}])+""")
_MOST_WORDS_IN_A_NAME = 10


def squeeze(name: str) -> str:
    """The form in which names of cards and generations are compared."""
    return re.sub(r"[\s_-]+", "", name).lower()


def split_tokens(text: str) -> list[str]:
    text = unicodedata.normalize("NFKC", text.translate(_DECORATION))
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text, flags=re.IGNORECASE)
    return [token for part in _SEPARATORS.split(text) for token in _with_cards_joined(part.split())]


def _with_cards_joined(words: list[str]) -> Iterator[str]:
    start = 0
    while start < len(words):
        ends = range(min(start + _MOST_WORDS_IN_A_NAME, len(words)), start + 1, -1)
        names = ((end, " ".join(words[start:end]).lower().removesuffix("+ptx")) for end in ends)
        end = next((end for end, name in names if cards_named(name)), start + 1)
        yield "-".join(words[start:end])
        start = end
