"""Models of transformers, unchanged, under `strict`."""

import copy
import re

import peft
import pytest
import torch
import transformers
from compile_support import assert_same, compiled
from support import ROOT, output_of, run_command

from pyneedle.torch_backend import plans

TEXT = {"vocab_size": 60, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
ENCODER = {
    "num_hidden_layers": 2,
    "hidden_size": 32,
    "num_attention_heads": 4,
    "intermediate_size": 48,
}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
MODELS = {
    "GPT2LMHeadModel": {
        **TEXT,
        **dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0),
        "n_layer": 2,
        "n_embd": 32,
        "n_head": 4,
    },
    "LlamaForCausalLM": {**TEXT, **ENCODER, "num_key_value_heads": 2},
    "BertForMaskedLM": {**TEXT, **ENCODER, **NO_DROPOUT},
    "T5ForConditionalGeneration": {
        **TEXT,
        "num_layers": 1,
        "d_model": 32,
        "num_heads": 4,
        "d_kv": 8,
        "d_ff": 48,
        "dropout_rate": 0.0,
        "decoder_start_token_id": 0,
    },
    "ViTForImageClassification": {**ENCODER, **NO_DROPOUT, "image_size": 64, "patch_size": 16},
    "ResNetForImageClassification": {
        "embedding_size": 8,
        "hidden_sizes": [16, 32],
        "depths": [1, 2],
    },
    "ConvNextForImageClassification": {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 2]},
    "MobileNetV2ForImageClassification": {"depth_multiplier": 0.25, "classifier_dropout_prob": 0.0},
}


def build(name):
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**MODELS[name])).train()
    if "Image" in name:  # or the first step sets it, and Dynamo compiles the second again
        model.config.problem_type = "single_label_classification"
    return model


def batch_for(name, size=4, length=12):
    if "Image" in name:
        return {"pixel_values": torch.randn(size, 3, 64, 64), "labels": torch.arange(size) % 2}
    mask = (torch.arange(length) < torch.linspace(length / 2, length, size)[:, None]).long()
    ids = torch.randint(3, 60, (size, length)) * mask
    return {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}


def in_float64(batch):
    return {key: x.double() if x.is_floating_point() else x for key, x in batch.items()}


def assert_trains_alike(model, batches, tolerance=1e-4):
    reference, outcomes = copy.deepcopy(model), []
    for own, run in ((model, compiled(model)), (reference, reference)):
        optimizer, steps = torch.optim.SGD(own.parameters(), lr=1e-3), []
        for batch in batches:
            optimizer.zero_grad()
            result = run(**batch)
            result.loss.backward()
            optimizer.step()
            steps.append((result.loss, result.logits, [p.grad for p in own.parameters()]))
        outcomes.append((steps, dict(own.state_dict())))
    assert any(gradient is not None for gradient in steps[-1][-1])
    assert_same(*outcomes, tolerance)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_trains_with_eagers_loss_and_gradients(name):
    model, batches = build(name), [batch_for(name), batch_for(name)]
    if "MobileNet" in name:
        # Through its 52 batch norms, eager's own float32 gradients are off by a thousandth.
        assert_trains_alike(model.double(), [in_float64(each) for each in batches], 1e-7)
    else:
        assert_trains_alike(model, batches)


def test_gpt2_keeps_its_gelu_whole_and_llama_its_norms():
    model = build("LlamaForCausalLM")
    compiled(model)(**batch_for("Llama")).loss.backward()
    assert plans()[-1].kernels.count("rms_norm") == 5
    x = torch.randn(4, 8, requires_grad=True)
    compiled(transformers.activations.NewGELUActivation())(x).sum().backward()
    assert plans()[-1].kernels == ("elementwise", "pause", "elementwise")


def test_changing_batches_and_lengths():
    sizes = (4, 12), (3, 9), (2, 17), (4, 12)
    assert_trains_alike(build("LlamaForCausalLM"), [batch_for("Llama", *size) for size in sizes])


def test_lora_trains_only_its_adapters():
    config = peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    model = peft.get_peft_model(build("LlamaForCausalLM"), config)
    assert_trains_alike(model, [batch_for("Llama"), batch_for("Llama")])
    trained = [name for name, p in model.named_parameters() if p.grad is not None]
    assert len(trained) == 8 and all("lora_" in name for name in trained)


def test_gradient_checkpointing():
    model = build("BertForMaskedLM")
    model.gradient_checkpointing_enable()
    assert_trains_alike(model, [batch_for("Bert")])
    assert max(plan.kernels.count("attention") for plan in plans()) > 1


def test_trainer_takes_the_back_end_by_name_with_no_import(tmp_path):
    printed = output_of(
        f"""
        import sys, warnings
        import torch, transformers

        def train(**settings):
            torch.manual_seed(0)
            config = transformers.LlamaConfig(**{MODELS["LlamaForCausalLM"]})
            data = [{{"input_ids": ids, "labels": ids}} for ids in torch.randint(3, 60, (16, 12))]
            arguments = transformers.TrainingArguments(
                {str(tmp_path)!r}, per_device_train_batch_size=4, gradient_accumulation_steps=2,
                num_train_epochs=2, learning_rate=1e-2, save_strategy="no", use_cpu=True,
                disable_tqdm=True, **settings,
            )
            model = transformers.LlamaForCausalLM(config)
            trainer = transformers.Trainer(model, arguments, train_dataset=data)
            return trainer.train().training_loss

        eager = train()
        assert "pyneedle" not in sys.modules
        import accelerate
        accelerate.state.AcceleratorState._reset_state(True)
        warnings.filterwarnings("error", "pyneedle")
        ours = train(torch_compile_backend="pyneedle")
        print(eager, ours, len(sys.modules["pyneedle.torch_backend"].plans()))
        """
    )
    eager, ours, plan_count = map(float, printed.splitlines()[-1].split())
    assert ours == pytest.approx(eager, rel=1e-4)
    assert plan_count >= 1


def test_the_example_learns_the_same_in_half_the_memory():
    printed = run_command("-W", "error::UserWarning", ROOT / "examples" / "compile_pytorch.py")
    assert printed.returncode == 0, printed.stderr
    plain, budgeted = map(float, re.findall(r"loss (\S+)", printed.stdout))
    assert plain == pytest.approx(budgeted, rel=1e-2) and plain < 0.5
    assert printed.stdout.count("Recomputed") == 1
