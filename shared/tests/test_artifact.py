import io
import json
import os
import random
import zipfile
from pathlib import Path

import pytest

from warpyard import core
from warpyard.core import Argument, Artifact, ArtifactError, StorageError, expr


def example():
    space, count = core.Space(), expr.numel("x")
    block = space.tune("block", [64, 128])
    params = [
        core.Pointer("x"),
        core.Scalar("int32", count),
        core.Struct("p"),
        core.Workspace(count * 4, zeroed=True),
        core.TensorMap("x", "float32", [count], [], [32], swizzle=128),
    ]
    launch = core.Launch(expr.div_ceil(count, block), block, flags=["dependent"], params=params)
    guards = [core.Guard(expr.alignment("x") >= 16, "é must be aligned")]
    target = core.Target.parse("sm_90a")
    variants = [core.Variant(target, {"block": n}, "k", f"// ptx {n}", b"\x7fELF", launch, guards) for n in (64, 128)]
    signature = [
        Argument("x", "array", "float32", 1, length=count),
        Argument("p", "struct", size=8, fields=[core.Field("a", "int32", 0, 2)]),
    ]
    records = [core.Record(core.Config(block=128), (1024, 1, 1), 0.01, "A GPU", target)]
    return Artifact("k", "test", signature, variants, space, problem_size=count, records=records)


def rezipped(change=lambda manifest: None, **members):
    with zipfile.ZipFile(io.BytesIO(example().to_bytes())) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(entries["manifest.json"])
    change(manifest)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in {**entries, "manifest.json": json.dumps(manifest), **members}.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def test_round_trip(tmp_path):
    loaded = Artifact.load(example().save(tmp_path / "ä b.wyk"))
    assert (loaded.variants, loaded.signature, loaded.records) == (
        example().variants,
        example().signature,
        example().records,
    )
    assert loaded.to_bytes() == example().to_bytes() == Artifact.from_bytes(rezipped()).to_bytes()


def test_the_published_schema_is_current_and_describes_a_manifest():
    jsonschema = pytest.importorskip("jsonschema")
    schema = json.loads((Path(core.__file__).parent / "manifest.schema.json").read_text())
    assert schema == core.manifest_schema()
    manifest = json.loads(zipfile.ZipFile(io.BytesIO(example().to_bytes())).read("manifest.json"))
    jsonschema.validate(manifest, schema)
    manifest["variants"][0]["launch"]["params"][0]["kind"] = "Eval"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(manifest, schema)


DEEP = '{"operator":"-","operands":[' * 10**5 + "1" + "]}" * 10**5


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: b"", "not an artifact"),
        (lambda: example().to_bytes()[:-30], "truncated"),
        (lambda: rezipped(lambda m: m.update(version=3)), "version 3, and this release reads versions 1 to 2"),
        (lambda: rezipped(lambda m: m.pop("signature")), "should be an object with"),
        (lambda: rezipped(lambda m: m["variants"][1].update(entry=3)), r"variants\[1\].entry should be of type string"),
        (lambda: rezipped(lambda m: m["variants"][0].update(ptx="/etc/passwd")), "no member"),
        (lambda: rezipped(lambda m: m["signature"][0].update(name="y")), "passes 'x'"),
        (lambda: rezipped(lambda m: m.update(problem_size=[{"operator": "exec", "operands": [1]}, 1, 1])), "exec"),
        (lambda: rezipped(**{"../escape": b"x"}), "not a plain file name"),
        (lambda: rezipped(bomb=bytes(20 << 20)), "over 200 times"),
        (lambda: rezipped(**{"manifest.json": DEEP + " " + os.urandom(1 << 16).hex()}), "nested"),
    ],
)
def test_bad_files(make, complaint):
    with pytest.raises(ArtifactError, match=complaint):
        Artifact.from_bytes(make())


def test_a_flipped_bit_is_refused_or_harmless():
    data, generator, refused = example().to_bytes(), random.Random(0), 0
    for _ in range(600):
        damaged = bytearray(data)
        damaged[generator.randrange(len(data))] ^= 1 << generator.randrange(8)
        try:
            assert Artifact.from_bytes(bytes(damaged)).to_bytes() == data
        except ArtifactError:
            refused += 1
    assert refused > 300


def test_any_value_anywhere_in_the_manifest_loads_or_is_refused():
    generator, refused = random.Random(1), 0

    def spoil(node):
        key = generator.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if isinstance(node[key], dict | list) and node[key] and generator.random() < 0.85:
            spoil(node[key])
        else:
            node[key] = generator.choice([None, -1, 0.5, "x", [], [[]], {}, True, {"kind": []}])

    for _ in range(600):
        try:
            Artifact.from_bytes(rezipped(spoil))
        except ArtifactError:
            refused += 1
    assert refused > 400


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "k.wyk"
    path.write_bytes(b"old")
    real = Path.write_bytes

    def fill_the_disk(self, data):
        real(self, data[:10])
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(StorageError, match="No space left"):
        example().save(path)
    assert [entry.read_bytes() for entry in tmp_path.iterdir()] == [b"old"]
