"""Where the tests find their files."""

from pathlib import Path

SUPPORT = Path(__file__).parent
ROOT = SUPPORT.parents[1]
REFERENCES = ROOT / "tests" / "reference"
SAVED = ROOT / "tests" / "saved"
