"""examples/finetune_gpt2.py and its model, against transformers."""

import importlib
import re
import sys

import numpy as np
import pytest
import torch
import transformers
from support import ROOT, assert_close

import pyneedle as ndl

END = "<|endoftext|>"
ALPHABET = "abcdefgh"
IDS = np.random.default_rng(0).integers(len(ALPHABET), size=(2, 20))


@pytest.fixture
def gpt2(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    return importlib.import_module("gpt2")


@pytest.fixture
def finetune(gpt2, monkeypatch, tmp_path, folder):
    """Runs the example on a text whose next letter follows from the last two, but not from one."""
    text = tmp_path / "text.txt"
    text.write_text("abacadaeafagah" * 40)

    def run(options):
        paths = [text, "--model", folder, "--output", tmp_path / "tuned"]
        monkeypatch.setattr(sys, "argv", ["finetune_gpt2.py", *map(str, paths), *options.split()])
        importlib.import_module("finetune_gpt2").main()

    return run


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A tiny model as transformers saves it, with a token for each letter and no weight at zero."""
    path = tmp_path_factory.mktemp("gpt2")
    vocabulary = {token: number for number, token in enumerate([*ALPHABET, END])}
    transformers.GPT2Tokenizer(vocab=vocabulary, merges=[]).save_pretrained(path)
    config = transformers.GPT2Config(
        vocab_size=len(vocabulary),
        n_positions=32,
        n_embd=32,
        n_layer=2,
        n_head=2,
        bos_token_id=vocabulary[END],
        eos_token_id=vocabulary[END],
    )
    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(config)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(path)
    return path


def reference(source):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        source, output_loading_info=True
    )
    assert not report["missing_keys"]
    return model.double().eval()


def assert_same_logits(gpt2, source, ids):
    with ndl.no_grad(), torch.no_grad():
        logits = gpt2.load(str(source)).eval()(ndl.Tensor(ids))
        assert_close(logits, reference(source)(torch.tensor(ids)).logits)


def test_the_loss_and_its_gradients(gpt2, folder):
    model, theirs = gpt2.load(str(folder)).eval(), reference(folder)
    loss = importlib.import_module("finetune_gpt2").loss_on(model, ndl.Tensor(IDS))
    expected = theirs(torch.tensor(IDS), labels=torch.tensor(IDS)).loss
    assert_close(loss, expected)
    loss.backward()
    expected.backward()
    for name, parameter in model.named_parameters():
        gradient = theirs.transformer.get_parameter(name).grad
        assert_close(parameter.grad.reshape(gradient.shape), gradient)


def test_the_cache_gives_the_logits_of_a_whole_pass(gpt2, folder):
    model, ids = gpt2.load(str(folder)).eval(), ndl.Tensor(IDS)
    cache = model.empty_cache(2, 32)
    with ndl.no_grad():
        whole = model(ids).numpy()
        for start, end in (0, 7), (7, 8), (8, 9), (9, 12), (12, 20):
            assert_close(model(ids[:, start:end], cache.up_to(end)), whole[:, start:end])


def test_samples_come_from_the_likeliest_tokens(gpt2, folder):
    tokens = [0, 1, *gpt2.sample(gpt2.load(str(folder)), [0, 1], 30, top_k=3, temperature=5)]
    logits = reference(folder)(torch.tensor([tokens])).logits[0, 1:-1]
    ranks = [int((row > row[token]).sum()) for row, token in zip(logits, tokens[2:], strict=True)]
    assert set(ranks) == {0, 1, 2}


def test_it_learns_a_text_and_transformers_loads_the_result(gpt2, finetune, tmp_path, capsys):
    finetune("--steps 200 --context 16 --lr 0.01 --budget 1MB --prompt abac --tokens 12 --top-k 1")
    printed = capsys.readouterr().out
    losses = [float(loss) for loss in re.findall(r"held-out loss (\S+)", printed)]
    assert losses[0] > 2 and losses[-1] < 0.3
    assert printed.splitlines()[-1] == "abacadaeafagahab"
    assert_same_logits(gpt2, tmp_path / "tuned", IDS)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "tuned")
    prompt = torch.tensor([tokenizer.encode("abac")])
    tokens = reference(tmp_path / "tuned").generate(prompt, max_new_tokens=12, do_sample=False)
    assert tokenizer.decode(tokens[0]) == "abacadaeafagahab"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--context 33 --tokens 5", "has 32 positions"),
        ("--context 8 --tokens 5 --budget 1KB", "budget"),
        ("--top-k 0", "--top-k must be positive"),
    ],
)
def test_bad_options(finetune, capsys, options, message):
    with pytest.raises(SystemExit):
        finetune(options)
    assert message in capsys.readouterr().err


def test_a_variant_that_the_example_lacks_is_refused(gpt2):
    with pytest.raises(ValueError, match="activation_function='gelu_new', not 'relu'"):
        gpt2.GPT2(transformers.GPT2Config(activation_function="relu"))


@pytest.mark.full
@pytest.mark.workstation
def test_the_logits_of_distilgpt2(gpt2):
    name = "distilbert/distilgpt2"
    text = "A model that is loaded from its published weights must give the same logits."
    ids = transformers.AutoTokenizer.from_pretrained(name).encode(text)
    assert_same_logits(gpt2, name, np.array([ids]))
