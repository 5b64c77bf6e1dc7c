"""Files as people save them, disks that fill, readers that leave, and the stated limits."""

import os
import resource
import signal
import subprocess

import numpy as np
import pytest
from harness import dnnc

MODEL = """// Größe
func.func @main(%x: tensor<256x4xf32>) -> tensor<256x256xf32> {
  %w = graph.seeded {seed = 1, of = tensor<4x256xf32>}
  %y = graph.matmul %x, %w
  func.return %y
}
"""
WRITERS = {
    "outputs": "dnnc run model.mlir -i x.npy -o {}",
    "a trace": "dnnc run model.mlir -i x.npy --trace {}",
    "a module": "dnnc compile model.mlir -o {}",
    "IR": "dnnc compile model.mlir --emit loop -o {}",
    "assembly": "dnnc compile model.mlir --emit asm -o {}",
    "dnn-opt": "dnn-opt model.mlir -o {}",
}


@pytest.fixture
def call(tmp_path):
    (tmp_path / "model.mlir").write_text(MODEL)
    np.save(tmp_path / "x.npy", np.ones((256, 4), np.float32))

    def call(line, *more, stdout=subprocess.PIPE, **options):
        program, *words = line.split()
        command = [dnnc().with_name(program), *words, *more, *(["--no-cache"] if program == "dnnc" else [])]
        return subprocess.run(command, cwd=tmp_path, stdout=stdout, stderr=subprocess.PIPE, timeout=300, **options)

    return call


def assert_fails(done, phrase, status=1):
    assert (done.returncode, phrase in done.stderr.decode()) == (status, True), done.stderr


@pytest.mark.parametrize(
    "text",
    [
        *(MODEL.replace("\n", end) for end in ("\r\n", "\r")),
        "\ufeff" + MODEL,
        MODEL.replace(" ", "\t"),
        MODEL.rstrip(),
        f"\n\n{MODEL}\n \n",
    ],
    ids=["crlf", "cr", "bom", "tabs", "no final newline", "blank lines"],
)
def test_ir_as_people_save_it(call, tmp_path, text):
    expected = call("dnn-opt model.mlir", check=True).stdout
    assert call("dnn-opt -", input=text.encode(), check=True).stdout == expected
    (tmp_path / "no extension").write_bytes(text.encode())
    assert call("dnnc compile --target interp --emit graph", "no extension", check=True).stdout == expected


def test_an_extension_says_what_to_write(call, tmp_path):
    call("dnnc compile model.mlir -o out.mlir", check=True)
    assert "graph.matmul" in (tmp_path / "out.mlir").read_text()
    call("dnnc run out.mlir -i x.npy -o y.npy", check=True)
    assert np.load(tmp_path / "y.npy").shape == (256, 256)
    call("dnnc compile model.mlir -o out.dnn", check=True)
    call("dnn-run out.dnn -i x.npy -o z.npy", check=True)
    assert np.load(tmp_path / "z.npy").shape == (256, 256)


@pytest.mark.parametrize("line", ["dnnc run model.mlir -i x.npy", "dnnc compile model.mlir"])
@pytest.mark.parametrize("name", ["precious.onnx", "precious.safetensors"])
def test_an_extension_of_another_format_is_refused(call, tmp_path, line, name):
    (tmp_path / name).write_text("precious")
    assert_fails(call(f"{line} -o {name}"), f"cannot write {name}", status=2)
    assert (tmp_path / name).read_text() == "precious"


def test_notes_in_an_archive_are_passed_over_unless_they_are_inputs(call, tmp_path):
    notes = {"classes": np.array(["cat", "dog"]), "settings": np.array({"a": 1}), "day": np.datetime64("2020-01-02")}
    np.savez(tmp_path / "in.npz", input0=np.load(tmp_path / "x.npy"), **notes)
    call("dnnc compile model.mlir -o model.dnn --sample in.npz", check=True)
    for line in ["dnnc run model.mlir", "dnn-run model.dnn"]:
        assert call(f"{line} -i in.npz", check=True).stdout == call(f"{line} -i x.npy", check=True).stdout
    np.savez(tmp_path / "in.npz", input0=notes["classes"])
    assert_fails(call("dnnc bench model.mlir -i in.npz"), "entry 'input0': the element type '<U3'")


def test_another_encoding_is_named(call, tmp_path):
    (tmp_path / "model.mlir").write_bytes(MODEL.encode("utf-16"))
    assert_fails(call("dnnc inspect model.mlir"), "UTF-8")


@pytest.mark.parametrize("name", ["мои модели 模型", "a=b, 'c' {d}", os.fsdecode(b"caf\xe9")])
def test_any_characters_in_paths(call, tmp_path, name):
    (tmp_path / name).mkdir()
    (tmp_path / "x.npy").rename(tmp_path / name / "x.npy")
    for kind, file in [("tensor", f"{name}/{name}.mlir"), ("module", f"{name}/{name}.dnn")]:
        call(f"dnnc compile model.mlir --emit {kind} -o", file, check=True)
        call("dnnc run", file, "-i", f"{name}/x.npy", "-o", f"{name}/{kind}.npz", check=True)
    [found, expected] = (np.load(tmp_path / name / f"{kind}.npz")["output0"] for kind in ["tensor", "module"])
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("killed", [False, True], ids=["full disk", "killed"])
def test_a_write_that_stops_leaves_all_as_it_was(call, tmp_path, writer, killed):
    """The limit on a file's size either fails the write or, as Ctrl-C would, ends the process in the middle of it."""

    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if killed else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    (tmp_path / "out").write_text("precious")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = call(WRITERS[writer].format("out"), preexec_fn=limit)
    assert_fails(done, *(("", -signal.SIGXFSZ) if killed else ("cannot write",)))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    "line", ["dnnc inspect model.mlir", "dnnc run model.mlir -i x.npy --json", "dnn-opt model.mlir"]
)
def test_standard_output_that_takes_nothing(call, line):
    with open("/dev/full", "wb") as full:  # noqa: PTH123
        assert_fails(call(line, stdout=full), "standard output")
    reader, writer = os.pipe()
    os.close(reader)
    done = call(line, stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


def identity(shape):
    return f"func.func @main(%x: tensor<{shape}xf32>) -> tensor<{shape}xf32> {{ func.return %x }}"


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        (identity("x".join("1" * 33)), "32"),
        (identity("1048576x1048577"), "elements"),
        ("#a = " + "[" * 100_000, "64"),
        ('"func.part"() ({' * 100_000, "128"),
    ],
    ids=["rank", "elements", "attributes", "regions"],
)
def test_a_limit_is_named(call, tmp_path, text, phrase):
    (tmp_path / "model.mlir").write_text(text)
    assert_fails(call("dnnc inspect model.mlir"), phrase)


def test_more_memory_than_there_is(call, tmp_path, target):
    text = "%y = graph.broadcast %x {shape = [268435456, 256, 4]}"
    (tmp_path / "model.mlir").write_text(
        f"func.func @main(%x: tensor<256x4xf32>) -> tensor<268435456x256x4xf32> {{ {text} func.return %y }}"
    )

    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (16 << 30, 16 << 30))

    assert_fails(call(f"dnnc run model.mlir -i x.npy --target {target}", preexec_fn=limit), str(2**40))
