"""Each file in `bad/` ends with the messages that it must give, as `#|` comments.

After changing a message on purpose, run this file as a script to store the new ones, and read the difference.
"""

from pathlib import Path

import pytest

from martdsl.codegen.driver import analyse
from martdsl.errors import MartError

FILES = sorted((Path(__file__).parent / "bad").glob("*.mart"))
MARK = "#| "


def text_and_messages(path):
    lines = path.read_text(encoding="utf-8").splitlines(keepends=True)
    stored = "".join(line.removeprefix(MARK) for line in lines if line.startswith(MARK))
    return "".join(line for line in lines if not line.startswith(MARK)), stored


def refusal(path):
    with pytest.raises(MartError) as caught:
        analyse(text_and_messages(path)[0], path.name, path.parent)
    return caught.value


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_bad_file_gives_its_stored_messages(path):
    error = refusal(path)
    assert f"{error}\n" == text_and_messages(path)[1]
    assert all(part.span and part.remedy for part in getattr(error, "errors", [error]))


if __name__ == "__main__":
    for file in FILES:
        messages = "".join(f"{MARK}{line}\n" for line in str(refusal(file)).splitlines())
        file.write_text(text_and_messages(file)[0] + messages, encoding="utf-8")
