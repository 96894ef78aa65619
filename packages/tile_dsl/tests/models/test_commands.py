import json
import subprocess
import sys

import pytest
import torch
import transformers

from warpyard.launcher.cli import main
from warpyard.tile_dsl import models

WORDS = ["?", *(f"w{index}" for index in range(1, 96))]


@pytest.fixture
def folder(tiny, tmp_path):
    tokenizers = pytest.importorskip("tokenizers")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: at for at, word in enumerate(WORDS)}, "?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    template = "w7 {{ messages[0].content }} w8"
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, chat_template=template).save_pretrained(
        tmp_path / "à 1"
    )
    tiny(num_hidden_layers=1).save_pretrained(tmp_path / "à 1")
    return tmp_path / "à 1"


@pytest.fixture
def command(capsys):
    def run(*words):
        with pytest.raises(SystemExit) as stop:
            main([str(word) for word in words])
        return stop.value.code, *capsys.readouterr()

    return run


def test_generate_streams_the_models_answer(command, folder):
    model = models.load(folder, "int4")
    made = model.generate(torch.tensor([[7, 1, 2, 8]], device=model.device), max_new_tokens=3)
    expected = " ".join(WORDS[token] for token in made[0, 4:])
    code, out, err = command("generate", folder, "w1 w2", "--weights", "int4", "--max-new-tokens", 3)
    assert (code, out.strip()) == (0, expected) and "tokens/s" in err and "MB" in err
    words = "generate", folder, "w7 w1 w2 w8", "--no-chat", "--weights=int4", "--max-new-tokens=1", "--json"
    answer = json.loads(command(*words)[1])
    assert (answer["text"], answer["tokens"]) == (expected.split()[0], 1)


@torch.no_grad()
def test_quantize_writes_a_folder_and_reports_both_perplexities(command, folder, tmp_path, dequantized):
    (text := tmp_path / "à lire.txt").write_bytes(b"\xef\xbb\xbfw1 w2 w3\r\nw3 w1 w2\r\n")
    code, out, _ = command("quantize", folder, tmp_path / "new/int4", "--text", text, "--json")
    found, written = json.loads(out), models.load(tmp_path / "new/int4")
    tokens = torch.tensor([[1, 2, 3, 3, 1, 2]], device=written.device)
    for key, model in {"perplexity_before": models.load(folder), "perplexity_after": written}.items():
        assert found[key] == pytest.approx(float(dequantized(model)(tokens, labels=tokens).loss.exp()), rel=5e-3)
    assert (code, found["tokens"], len(found["report"]["quantized"])) == (0, 6, 7)
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "new/int4").chat_template


def test_bad_input_gives_a_message_and_writes_nothing(command, folder, tmp_path):
    (tmp_path / "short.txt").write_text("w1")
    (tmp_path / "latin.txt").write_bytes(b"\xe9")
    for words, message in [
        (("quantize", folder, folder), "not an empty folder"),
        (("quantize", folder, tmp_path / "out", "--weights", "int9"), "cannot have type"),
        (("quantize", folder, tmp_path / "out", "--text", tmp_path / "short.txt"), "at least two tokens"),
        (("quantize", folder, tmp_path / "out", "--text", tmp_path / "latin.txt"), "as UTF-8"),
        (("generate", folder, "", "--no-chat"), "no tokens"),
        (("generate", tmp_path / "absent", "w1"), "absent"),
    ]:
        code, _, err = command(*words)
        assert code == 1 and message in err
    (folder / "model.safetensors").write_bytes(b"torn")
    assert command("generate", folder, "w1")[0] == 1 and not (tmp_path / "out").exists()


def test_without_the_extra_the_command_names_it():
    code = (
        "import sys; sys.modules['torch'] = None; from warpyard.launcher.cli import main; main(['generate', 'a', 'b'])"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.returncode == 1 and "[models]" in done.stderr and "Traceback" not in done.stderr
