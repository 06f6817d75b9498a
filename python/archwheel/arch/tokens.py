"""Cuts an arch list into tokens, whichever tool's notation it was copied from."""

import re
import unicodedata

from archwheel.arch.sm import sm_table

# A byte-order mark, a zero-width space, and the quotes that word processors put in.
_DECORATION = dict.fromkeys([0xFEFF, 0x200B, 0x2018, 0x2019, 0x201C, 0x201D], " ")

_REWRITES = [
    # A whole assignment, and the header of nvidia-smi's CSV.
    (r"(?:export\s+|-D)?(?:TORCH_CUDA_ARCH_LIST|CMAKE_CUDA_ARCHITECTURES|CUDAARCHS)=", " "),
    (r"\bcompute_cap\b", " "),
    # In an nvcc pair only `code=` says what is built.
    (r"(?<!\w)--?(?:gencode|generate-code)\b=?", " "),
    (r"\barch=compute_\d+[af]?\s*,\s*code=", " "),
    (r"(?<!\w)--?(?:arch|gpu-architecture)=", " "),
    # torch.cuda.get_device_capability()
    (r"\(\s*(\d{1,2})\s*,\s*(\d)\s*\)", r" \1.\2 "),
    (r"\s*\+\s*(ptx)\b", r"+\1"),
    (r"\bsm\s+(?=\d)", "sm_"),
    (r"\bada[\s_-]*lovelace\b", "Ada"),
    (r"\b(?:nvidia|geforce|tesla)\s+(?=[a-z])", " "),
]
_SEPARATORS = re.compile(r"""(?:\\n|[\s;,|\\"'`\[\](){}])+""")


def squeeze(name: str) -> str:
    """The form in which names of cards and generations are compared."""
    return re.sub(r"[\s_-]+", "", name).lower()


def split_tokens(text: str) -> list[str]:
    text = unicodedata.normalize("NFKC", text).translate(_DECORATION)
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text, flags=re.IGNORECASE)
    for card in (card for info in sm_table().values() for card in info.cards if " " in card):
        spaced = r"\s+".join(map(re.escape, card.split()))
        text = re.sub(rf"\b{spaced}\b", card.replace(" ", "-"), text, flags=re.IGNORECASE)
    return [token for token in _SEPARATORS.split(text) if token]
