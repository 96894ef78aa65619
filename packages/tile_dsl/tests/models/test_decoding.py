"""The fused decoder against transformers' own code, in float32 on the dequantised weights."""

import copy
import gc
import pickle
import threading

import pytest
import torch
import transformers

from warpyard.core import ArgumentError
from warpyard.tile_dsl import models, ops
from warpyard.tile_dsl.models.fused.choosing import choose
from warpyard.tile_dsl.models.fused.slots import Slot

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BOUND = 8e-3
"""Two layers round about 20 times to float16's 11 bits."""
LOGGED = {"output_logits": True, "return_dict_in_generate": True}


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


@pytest.fixture
def pair(tiny, dequantized):
    def make(family="llama", weights="int4", **changes):
        model = tiny(family, **changes)
        if weights:
            ops.quantize_model(model, weights, skip="lm_head")
        reference = dequantized(model)
        assert len(models.optimize(model).fused) == model.config.num_hidden_layers
        return model, reference

    return make


def padded(*lengths):
    mask = (torch.arange(max(lengths)).flip(0) < torch.tensor(lengths)[:, None]).long()
    return {"input_ids": (torch.randint(1, 96, mask.shape) * mask).to(DEVICE), "attention_mask": mask.to(DEVICE)}


def expected_logits(reference, given, made):
    """Those of the reference when it is made to say the same, so that one near tie does not change all that follows."""
    count = len(made.logits)
    mask = torch.nn.functional.pad(given["attention_mask"], (0, count - 1), value=1)
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    return reference(made.sequences[:, :-1], attention_mask=mask, position_ids=positions).logits[:, -count:]


@pytest.fixture
def check(error):
    def generate(model, reference, given, count=3, fused=True, **options):
        before = model.forward.calls
        made = model.generate(**given, max_new_tokens=count, **LOGGED, **options)
        assert error(torch.stack(made.logits, 1), expected_logits(reference, given, made)) < BOUND
        assert model.forward.calls - before == (count if fused else 0)
        return made

    return generate


def cache_of(output):
    return next(each for each in output.values() if isinstance(each, transformers.Cache))


@pytest.mark.parametrize(
    "family",
    ["llama", "qwen2", "gemma3_text", "qwen3_moe"]
    + [pytest.param(name, marks=pytest.mark.full) for name in ("mistral", "qwen3", "gemma2", "mixtral", "gpt_oss")],
)
def test_a_family_decodes_a_padded_batch(pair, check, family):
    check(*pair(family), padded(6, 3))


@pytest.mark.parametrize("family", ["llama", pytest.param("gpt_oss", marks=pytest.mark.full)])
def test_float_weights_are_fused_too_and_still_save(pair, check, family, tmp_path):
    model, reference = pair(family, None)
    check(model, reference, padded(6, 3))
    model.save_pretrained(tmp_path)
    loaded = type(model).from_pretrained(tmp_path).to(DEVICE).state_dict()
    assert all(torch.equal(loaded[name].float(), each) for name, each in reference.state_dict().items())


@pytest.mark.full
def test_gemma3_with_a_vision_tower_fuses_its_text(tiny, dequantized, check):
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.Gemma3Config(text_config=tiny("gemma3_text").config.to_dict(), vision_config=vision)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float16).to(DEVICE).eval()
    reference = dequantized(model)
    assert len(models.optimize(model).fused) == 2
    check(model, reference, padded(6, 3), pad_token_id=0)


def test_later_calls_may_differ_and_reuse_the_memory(pair, check):
    model, reference = pair(num_hidden_layers=1)
    slots = []
    for lengths in [(6, 3), (2, 5), (1,)]:
        slots.append(cache_of(check(model, reference, padded(*lengths), 2)).layers[0].lease.slot)
    assert slots[0] is slots[1] and slots[2].batch == 1


def test_sampling_streamers_and_stopping_criteria(pair):
    class Collector(list):
        def put(self, tokens):
            self.extend(tokens.flatten().tolist())

        def end(self):
            self.append("end")

    class AtSeven(transformers.StoppingCriteria):
        def __call__(self, tokens, scores, **_):
            return torch.full((len(tokens),), tokens.shape[1] == 7, device=DEVICE)

    given, results = padded(4), []
    for model in (both := pair(num_hidden_layers=1)):
        torch.manual_seed(1)
        options = {"do_sample": True, "top_k": 5, "streamer": (seen := Collector()), "stopping_criteria": [AtSeven()]}
        results.append(model.generate(**given, max_new_tokens=9, **options)[0].tolist())
        assert seen == [*results[-1], "end"]
    assert results[0] == results[1] and len(results[0]) == 7 and both[0].forward.calls == 3


@pytest.mark.parametrize("family", ["llama", "qwen2"])
def test_a_cache_goes_back_and_forth_between_the_two_paths(pair, error, family):
    model, reference = pair(family)
    tokens, cache = padded(10, 10)["input_ids"], transformers.DynamicCache(config=model.config)
    expected, found = reference(tokens), []
    for first, last, fused in [(0, 5, False), (5, 6, True), (6, 7, False), (7, 9, True), (9, 10, True)]:
        before = model.forward.calls
        found.append(model(tokens[:, first:last], past_key_values=cache, output_hidden_states=not fused).logits)
        assert (model.forward.calls - before, cache.get_seq_length()) == (fused, last)
    assert error(torch.cat(found, 1), expected.logits) < BOUND
    for ours, theirs in zip(copy.deepcopy(cache).layers, cache_of(expected).layers, strict=True):
        assert type(ours) is type(theirs) and ours.get_seq_length() == 10
        assert error(ours.keys, theirs.keys) < BOUND and error(ours.values, theirs.values) < BOUND


def test_a_returned_cache_outlives_later_calls_and_continues(pair, check):
    model, reference = pair(num_hidden_layers=1)
    first = check(model, reference, padded(6, 6), 2)
    other = check(model, reference, padded(6, 3), 2)
    keys = cache_of(other).layers[0].keys
    kept = keys.clone()
    del other
    gc.collect()
    check(model, reference, padded(6, 3), 2)
    assert torch.equal(keys, kept)
    more = {"input_ids": first.sequences, "attention_mask": torch.ones_like(first.sequences)}
    check(model, reference, more, 2, past_key_values=cache_of(first))


def test_a_text_outgrows_its_slot(pair, check, monkeypatch):
    monkeypatch.setattr(models.fused.slots, "_SPARE_TOKENS", 0)
    monkeypatch.setattr(models.fused.slots, "_LEAST_STEP", 16)
    made = check(*pair(num_hidden_layers=1), padded(15, 3), 4)
    assert cache_of(made).layers[0].lease.slot.capacity == 32


@pytest.mark.parametrize("change", ["hole", "later start", "far position", "hook"])
def test_a_step_may_differ_from_what_the_last_one_suggests(pair, error, change):
    tokens, results = padded(6, 6)["input_ids"], []
    for model in pair(num_hidden_layers=1):
        cache = transformers.DynamicCache(config=model.config)
        model(tokens[:, :4], past_key_values=cache)
        model(tokens[:, 4:5], past_key_values=cache)
        mask, positions = (
            torch.ones_like(tokens),
            torch.tensor([[1500 if change == "far position" else 5]], device=DEVICE),
        )
        mask[1, {"hole": [2], "later start": [0, 1]}.get(change, [])] = 0
        if change == "hook":
            model.model.layers[0].mlp.register_forward_hook(lambda module, inputs, output: -output)
        results.append(model(tokens[:, 5:], attention_mask=mask, position_ids=positions, past_key_values=cache).logits)
        assert cache.get_seq_length() == 6
    assert error(*results) < BOUND


def test_what_cannot_be_fused_takes_the_ordinary_path(pair, check, error):
    model, reference = pair(num_hidden_layers=1)
    given = padded(6, 3)
    assert len(check(model, reference, given, 2, fused=False, output_attentions=True).attentions) == 2
    check(model, reference, given, 2, fused=False, cache_implementation="static", disable_compile=True)
    right = {name: each.flip(1) for name, each in given.items()}
    assert error(model(**right).logits[:, :3], reference(**right).logits[:, :3]) < BOUND
    assert model(**given, labels=given["input_ids"]).loss is not None
    with torch.enable_grad():
        assert model(**given).logits.requires_grad
    seen = []
    with model.model.layers[0].self_attn.k_proj.register_forward_hook(lambda *_: seen.append(1)):
        check(model, reference, given, 2, fused=False)
    assert len(seen) == 2 and model.forward.calls == 0
    check(model, reference, given, 2)


def test_beams_give_what_transformers_gives(pair):
    given, options = padded(5), {"num_beams": 2, "max_new_tokens": 3, "output_scores": True, **LOGGED}
    ours, theirs = (each.generate(**given, **options) for each in pair(num_hidden_layers=1))
    assert torch.equal(ours.sequences, theirs.sequences)
    assert float(ours.sequences_scores) == pytest.approx(float(theirs.sequences_scores), abs=0.02)


def test_joining_changes_no_value_and_takes_no_memory(tiny):
    model = tiny("qwen2")
    ops.quantize_model(model, "int4")
    before = copy.deepcopy(model.state_dict())
    models.optimize(model)
    assert all(torch.equal(each, before[name]) for name, each in model.state_dict().items())
    attention = model.model.layers[0].self_attn
    assert len({each.units.untyped_storage().data_ptr() for each in (attention.q_proj, attention.v_proj)}) == 1


def test_new_weights_and_copies_are_followed(pair, check):
    (model, reference), (other, other_reference) = pair(num_hidden_layers=1), pair(num_hidden_layers=1)
    given = padded(6, 3)
    check(model, reference, given, 2)
    copies = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    model.load_state_dict(other.state_dict())
    check(model, other_reference, given, 2)
    for each in copies:
        check(each, reference, given, 1)


@pytest.mark.gpu
def test_an_old_graph_is_not_collected_while_a_step_is_captured(pair, check, monkeypatch):
    """The graph becomes garbage during the capture, and the collector runs at once if it may."""
    held, step = [torch.cuda.CUDAGraph()], Slot._step
    with torch.cuda.graph(held[0]):
        torch.zeros(1, device="cuda")

    def littering(slot):
        if torch.cuda.is_current_stream_capturing() and held:
            circle = [held.pop()]
            circle.append(circle)
            del circle
            if gc.isenabled():
                gc.collect()
        return step(slot)

    monkeypatch.setattr(Slot, "_step", littering)
    check(*pair(num_hidden_layers=1), padded(6, 3), 3)
    assert not held and gc.isenabled()


def test_the_report_says_what_was_not_fused(tiny, dequantized, check):
    model = tiny(num_hidden_layers=1)
    ops.quantize_model(model, "int4", skip=["lm_head", "*.up_proj"])
    reference = dequantized(model)
    assert "did not fuse model.layers.0.mlp.(gate|up)_proj: only some" in str(models.optimize(model))
    check(model, reference, padded(6, 3), 1)
    for unfit, reason in [
        (tiny("olmo2"), "does not know this family"),
        (tiny(dtype=torch.float32), "not all float16"),
        (tiny(hidden_act="relu"), "activation"),
        (tiny(rope_parameters={"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}), "rotary"),
    ]:
        tokens = padded(3)["input_ids"]
        expected, report = unfit(tokens).logits, models.optimize(unfit)
        assert not report.fused and reason in str(report) and torch.equal(unfit(tokens).logits, expected)
    with pytest.raises(ArgumentError, match="model of transformers"):
        models.optimize(torch.nn.Linear(1, 1))


@pytest.mark.parametrize(("experts", "top_k", "among_chosen"), [(4, 2, False), (100, 6, True)])
def test_the_router_chooses_as_torch_does(experts, top_k, among_chosen, monkeypatch):
    monkeypatch.setenv("WARPYARD_CHECK", "1")
    logits = (torch.rand(5, experts).argsort(1) / 8 - 20).to(DEVICE, torch.float16)
    chosen, shares = choose(logits, top_k, among_chosen)
    best = logits.double().softmax(1).topk(top_k)
    assert torch.equal(chosen.long(), best.indices)
    torch.testing.assert_close(shares, (best.values / (best.values.sum(1, True) if among_chosen else 1)).float())


@pytest.mark.gpu
def test_a_step_that_ran_ahead_is_used_only_if_it_was_asked_for(pair, check, monkeypatch):
    class Rewriter(transformers.StoppingCriteria):
        def __call__(self, tokens, scores, **_):
            if tokens.shape[1] % 3 == 0:
                tokens[:, -1] = 5
            return torch.zeros(len(tokens), dtype=torch.bool, device=DEVICE)

    (model, reference), replays, replay = pair(), [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    first = check(model, reference, padded(6, 3), 11, stopping_criteria=[Rewriter()])
    assert len(replays) == 10 + 3
    mask = torch.nn.functional.pad(padded(6, 3)["attention_mask"], (0, 11), value=1)
    check(model, reference, {"input_ids": first.sequences, "attention_mask": mask}, past_key_values=cache_of(first))


@pytest.mark.gpu
@pytest.mark.parametrize("family", ["llama", "qwen3_moe"])
def test_threads_on_their_own_streams_get_equal_bits(pair, family):
    model, given, results = pair(family)[0], padded(40, 17), []

    def generate():
        with torch.cuda.stream(torch.cuda.Stream()), torch.inference_mode():
            for _ in range(3):
                results.append(torch.stack(model.generate(**given, max_new_tokens=40, **LOGGED).logits).cpu())

    generate()
    threads = [threading.Thread(target=generate) for _ in range(3)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert len(results) == 12 and all(torch.equal(each, results[0]) for each in results)


@pytest.mark.parametrize("family", ["llama", "qwen3_moe"])
def test_a_step_leaves_no_product_to_torch(pair, family):
    """Its graph would hold cuBLAS's workspace, which `torch.compile` frees whenever it records a graph of its own."""
    model, tokens = pair(family)[0], padded(6, 6)["input_ids"]
    cache = cache_of(model(tokens, use_cache=True))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        model(tokens[:, :1], past_key_values=cache)
    names = {event.name for event in profile.events()}
    assert "aten::embedding" in names and not names & {"aten::mm", "aten::addmm", "aten::bmm"}
