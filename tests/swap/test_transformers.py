"""Saving, loading and training the models of Hugging Face transformers."""

import copy
import json

import pytest
import safetensors.torch
import torch
from new_process import python
from swap_hosts import HF_SEGFORMER, HF_VIT, HOSTS, MIXER, assert_refused, flat, images

import kanmix

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.slow
SQUARE = (32, 32)
TEXT = dict(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16, vocab_size=9)
both_ways = pytest.mark.parametrize("graft", [False, True], ids=["swap", "graft"])


def trained(host, graft, size=SQUARE, mixer=MIXER, **options):
    if graft:
        kanmix.graft_mixers(host, mixer, size, **options)
    else:
        kanmix.swap_mixers(host, mixer, size, keep_projections=True, **options)
    with torch.no_grad():
        for parameter in host.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    return host.eval()


def assert_loads_whole(model, folder):
    loaded = kanmix.load_swapped(folder)
    assert type(loaded) is type(model) and not any(module.training for module in loaded.modules())
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    return loaded


@both_ways
@pytest.mark.parametrize("name", [name for name in HOSTS if name.startswith("hf-")])
def test_a_saved_model_loads_whole_and_only_through_kanmix(name, graft, tmp_path):
    spec = HOSTS[name]
    model = trained(spec.build(), graft, spec.size)
    copy.deepcopy(model).save_pretrained(tmp_path)
    loaded, x = assert_loads_whole(model, tmp_path), images(spec.size)
    torch.testing.assert_close(flat(loaded(x)), flat(model(x)))
    assert_refused(type(model), tmp_path, attn_implementation="eager", ignore_mismatched_sizes=True)
    assert_refused(transformers.AutoModel, tmp_path)


@both_ways
@pytest.mark.parametrize("name", ["hf-vit", "hf-swin", "hf-segformer"])
def test_the_model_around_a_swapped_part_saves_it(name, graft, tmp_path):
    """It then saves under the keys of older releases of transformers."""
    model = HOSTS[name].build()
    trained(model.base_model, graft, HOSTS[name].size)
    model.save_pretrained(tmp_path)
    assert_loads_whole(model, tmp_path)


def dinov2_classifier():
    """It saves two of its MLP's layers as one."""
    return transformers.Dinov2ForImageClassification(transformers.Dinov2Config(use_swiglu_ffn=True, **HF_VIT))


@pytest.mark.parametrize("make", [HOSTS["hf-vit"].build, HOSTS["hf-swin"].build, dinov2_classifier])
def test_the_trainer_resumes_the_model_around_a_swapped_part(make, tmp_path):
    saved, resumed = make(), make()
    trained(saved.base_model, False, where=lambda site: site.index == 0)
    trained(resumed.base_model, False, where=lambda site: site.index == 0)
    data = [dict(pixel_values=x, labels=index) for index, x in enumerate(images(SQUARE))]
    arguments = transformers.TrainingArguments(tmp_path, max_steps=2, save_steps=1, use_cpu=True)
    transformers.Trainer(saved, arguments, train_dataset=data).train()
    transformers.Trainer(resumed, arguments, train_dataset=data).train(str(tmp_path / "checkpoint-1"))
    torch.testing.assert_close(resumed.state_dict(), saved.state_dict(), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("part", ["", "vision_model"])
@pytest.mark.parametrize("family", ["CLIP", "Siglip"])
def test_of_two_towers_only_that_for_images_changes(family, part, tmp_path):
    config = getattr(transformers, f"{family}Config")(vision_config=HF_VIT, text_config=TEXT)
    model = getattr(transformers, f"{family}Model")(config).eval()
    text = repr(model.text_model)
    assert len(kanmix.swap_mixers(model.get_submodule(part), MIXER, SQUARE).sites) == 2
    assert repr(model.text_model) == text
    model.save_pretrained(tmp_path)
    inputs = dict(pixel_values=images(SQUARE), input_ids=torch.tensor([[1, 2, 3]]))
    loaded = assert_loads_whole(model, tmp_path)
    torch.testing.assert_close(loaded(**inputs).logits_per_image, model(**inputs).logits_per_image)
    for kind in (transformers.AutoModel, type(model.vision_model)):
        assert_refused(kind, tmp_path)


def test_a_segmenter_saves_and_loads(tmp_path):
    model = transformers.SegformerForSemanticSegmentation(transformers.SegformerConfig(**HF_SEGFORMER))
    trained(model, False).save_pretrained(tmp_path)
    torch.testing.assert_close(assert_loads_whole(model, tmp_path)(images()).logits, model(images()).logits)


def test_two_swaps_a_refined_kan_shards_and_a_second_save(tmp_path):
    model = trained(HOSTS["hf-vit"].build(), False, where="*.0")
    kanmix.graft_mixers(model, dict(type=kanmix.mixers.Pooling, pool_size=5), SQUARE)
    kanmix.refine(model, 12, inputs=images(SQUARE))
    model.to(torch.bfloat16).save_pretrained(tmp_path / "first", max_shard_size="10KB")
    assert_loads_whole(model, tmp_path / "first").save_pretrained(tmp_path / "second")
    assert "kernel_size=5" in repr(assert_loads_whole(model, tmp_path / "second"))
    assert_refused(type(model), tmp_path / "second")


def test_a_refined_and_pruned_kan_conv_is_saved(tmp_path):
    model = trained(HOSTS["hf-vit"].build(), False, mixer="ContrastKAN")
    kanmix.refine(model, 8)
    kanmix.prune_edges(model, images(SQUARE), amount=0.5)
    model.save_pretrained(tmp_path)
    assert_loads_whole(model, tmp_path)


def test_models_built_from_one_config_stay_apart(tmp_path):
    config = transformers.ViTConfig(**HF_VIT)
    baseline, model = (transformers.ViTForImageClassification(config) for _ in range(2))
    trained(model, False)
    baseline.save_pretrained(tmp_path / "baseline")
    assert type(transformers.AutoModel.from_pretrained(tmp_path / "baseline")) is transformers.ViTModel
    with pytest.raises(kanmix.KanmixError, match="no swapped model"):
        kanmix.load_swapped(tmp_path / "baseline")
    later = trained(transformers.ViTModel(model.config), True, where="*.1")
    later.save_pretrained(tmp_path / "later")
    assert_loads_whole(later, tmp_path / "later")


@pytest.mark.parametrize(
    ("settings", "lost", "cause"),
    [
        ({}, "classifier.bias", "lacks the weights classifier.bias"),
        ({}, "vit.layers.1.attention.value.bias", "value.bias"),
        (dict(architectures=["pipeline"]), None, "cannot load"),
        (dict(kanmix_swap=dict(format=99)), None, "Upgrade kanmix"),
    ],
)
def test_a_damaged_folder_is_refused(settings, lost, cause, tmp_path):
    model = trained(HOSTS["hf-vit"].build(), False)
    model.save_pretrained(tmp_path, state_dict={k: v for k, v in model.state_dict().items() if k != lost})
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    with pytest.raises(kanmix.KanmixError, match=cause):
        kanmix.load_swapped(tmp_path)


def test_a_graft_is_not_dropped_for_want_of_its_rule(tmp_path, monkeypatch):
    trained(HOSTS["hf-vit"].build(), True).save_pretrained(tmp_path)
    monkeypatch.setattr(kanmix.swap.rule, "_RULES", [])
    with pytest.raises(kanmix.KanmixError, match="No swap rule"):
        kanmix.load_swapped(tmp_path)


def test_a_config_cannot_choose_code_to_run(tmp_path):
    model = trained(HOSTS["hf-vit"].build(), False)
    model.save_pretrained(tmp_path)
    (tmp_path / "own.py").write_text("raise SystemExit('ran')")
    config = tmp_path / "config.json"
    code = dict(auto_map=dict(AutoConfig="own.Config", AutoModel="own.Model"), attn_implementation="own")
    config.write_text(json.dumps(json.loads(config.read_text()) | code))
    assert_loads_whole(model, tmp_path)


def test_kanmix_needs_transformers_only_for_its_models(tmp_path):
    trained(HOSTS["hf-vit"].build(), False).save_pretrained(tmp_path)
    code = "import sys; sys.modules['transformers'] = None; import kanmix; kanmix.load_swapped(sys.argv[1])"
    failure = python("-c", code, tmp_path).stderr
    assert "pip install '.[transformers]'" in failure


def test_masks_are_refused_and_hidden_states_are_kept():
    model = trained(HOSTS["hf-vit"].build(), False)
    assert len(model(images(SQUARE), output_hidden_states=True).hidden_states) == 3
    assert model(images((48, 16)), interpolate_pos_encoding=True).logits.shape == (2, 2)
    with pytest.raises(kanmix.KanmixError, match="attention mask"):
        model(images(SQUARE), attention_mask=torch.arange(17).expand(2, -1) < 9)


@both_ways
def test_the_trainer_trains_saves_and_resumes(graft, tmp_path):
    data = [dict(pixel_values=x, labels=index) for index, x in enumerate(images(SQUARE))]

    def train(folder, resume=None):
        model = trained(HOSTS["hf-vit"].build(), graft, mixer="MultiPatchRBFKANPlus")
        options = dict(max_steps=6, save_steps=3, logging_steps=1, learning_rate=1e-2, use_cpu=True)
        arguments = transformers.TrainingArguments(folder, gradient_checkpointing=True, **options)
        trainer = transformers.Trainer(model, arguments, train_dataset=data)
        trainer.train(resume)
        return model, [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]

    model, losses = train(tmp_path / "whole")
    assert losses[-1] < 0.5 * losses[0]
    assert_loads_whole(model, tmp_path / "whole/checkpoint-6")
    assert (
        safetensors.torch.load_file(tmp_path / "whole/checkpoint-6/model.safetensors").keys()
        == model.state_dict().keys()
    )
    resumed, _ = train(tmp_path / "resumed", str(tmp_path / "whole/checkpoint-3"))
    torch.testing.assert_close(
        resumed(images(SQUARE)).logits, model(images(SQUARE)).logits, rtol=1e-3, atol=1e-4
    )


@pytest.mark.parametrize("is_swiglu", [False, True])
def test_a_swapped_backbone_is_not_lost_inside_the_model_around_it(is_swiglu, tmp_path):
    sizes = dict(hidden_size=8, num_hidden_layers=4, num_attention_heads=2, image_size=32, patch_size=8)
    backbone = transformers.Dinov2Config(
        **sizes, use_swiglu_ffn=is_swiglu, out_indices=[1, 2, 3, 4], reshape_hidden_states=False
    )
    config = transformers.DPTConfig(backbone_config=backbone, neck_hidden_sizes=[8] * 4, fusion_hidden_size=8)
    model, x = transformers.DPTForDepthEstimation(config).eval(), torch.randn(1, 3, 32, 32)
    kanmix.swap_mixers(model.backbone, "Pooling", 32)
    model.save_pretrained(tmp_path)
    assert_refused(transformers.DPTForDepthEstimation, tmp_path)
    assert torch.equal(kanmix.load_swapped(tmp_path)(x).predicted_depth, model(x).predicted_depth)
