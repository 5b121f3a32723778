"""The examples, on a text in which a good guess needs more than the last token."""

import re

import numpy as np
import pytest
from support import ROOT, run_command


@pytest.fixture
def text(tmp_path):
    """Triples such as "cxC". The best loss is log(8) / 3; from the last token alone, twice that."""
    letters = np.random.choice(list("abcdefgh"), 3000)

    def write(gap):
        path = tmp_path / "text.txt"
        path.write_text(
            gap.join(gap.join([c, "x", c.upper() if not gap else c * 2]) for c in letters)
        )
        return path

    return write


def run(example, path, options):
    return run_command(ROOT / "examples" / example, path, *options.split())


@pytest.mark.slow_on_gpu_schedule
def test_char_transformer_learns(text):
    result = run("char_transformer.py", text(""), "--steps 300 --context 12 --width 32 --lr 0.01")
    assert result.returncode == 0, result.stderr
    losses = [float(loss) for loss in re.findall(r"held-out loss (\S+)", result.stdout)]
    assert losses[0] > 2
    # A loss far below the best possible would mean that the model sees what it predicts.
    assert 0.65 < losses[-1] < 0.9
    triples = re.findall(r"(\w)x(\w)", result.stdout.splitlines()[-1])
    assert sum(first.upper() == last for first, last in triples) > 60


def test_lstm_language_model_learns(text):
    result = run("lstm_language_model.py", text(" "), "--epochs 6 --batch 8 --width 32 --lr 0.02")
    assert result.returncode == 0, result.stderr
    perplexities = [float(value) for value in re.findall(r"(\S+) held out", result.stdout)]
    assert 1.95 < perplexities[-1] < 2.2


@pytest.mark.parametrize("example", ["char_transformer.py", "lstm_language_model.py"])
def test_a_short_text_is_refused(example, tmp_path):
    (tmp_path / "short.txt").write_text("too short")
    result = run(example, tmp_path / "short.txt", "")
    assert result.returncode == 2
    assert "too few" in result.stderr
