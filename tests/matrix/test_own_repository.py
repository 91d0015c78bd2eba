"""init, remove and add --from."""

import json
from pathlib import Path

import pytest

import ukbench
from support import CHECKOUT, command

CLEAN = ["matmul M=1 N=14336 K=4096 dtype=bf16", "matmul M=16 N=64 K=32 dtype=i8"]
LLAMA = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "num_hidden_layers": 32,
    "vocab_size": 128256,
    "hidden_act": "silu",
    "torch_dtype": "bfloat16",
}


def tracked():
    return [job.case for job in ukbench.list_jobs(ukernels="off")]


def test_init_overwrites_nothing_and_is_found_from_below(monkeypatch, capsys):
    assert "wrote .github/workflows/ukbench.yml" in command("init --workflow", capsys).out
    ukbench.add_cases(CLEAN)
    before = Path("tracked.toml").read_text()
    assert (ukbench.init().written, Path("tracked.toml").read_text()) == ([], before)
    monkeypatch.chdir(".github")
    assert [case.id for case in tracked()][2:] == CLEAN


def test_remove_keeps_comments_and_the_rest_of_a_list(capsys):
    cases = '[\n  # decode\n  "matmul M=1,2,4 N=8 K=8",  # thin\n  "attention S=8 D=8",  # small\n]'
    Path("tracked.toml").write_text(f"# mine\n[suites.default]\ncases = {cases}\n")
    assert command("remove matmul M=2 N=8 K=8 attention S=8 D=8", capsys).status == 0
    assert [case.params["M"] for case in tracked()] == [1, 4]
    text = Path("tracked.toml").read_text()
    assert all(f"# {comment}" in text for comment in ("mine", "decode", "thin", "small"))
    status, _, err = command("remove matmul M=2 N=8 K=8", capsys)
    assert (status, "is not in" in err, Path("tracked.toml").read_text()) == (2, True, text)


@pytest.mark.parametrize(
    "text",
    [
        "M,N,K,dtype\n1,14336,4096,bf16\n16,64,32,i8\n",
        "\ufeffShapes, 2026;;;\r\n;;;\r\nk;DType;m;N\r\n4.096;BF16;1;14.336\r\n\r\n32;int8;16;64",
        'Notes\tM\tN\tK\tData type\t\n"a\nb"\t1.0\t"14,336"\t4 096\tbfloat16\t\n\t16\t64\t32\ti8',
        "Größen by size, op, type\nOp;Layer;Type;M;N;K;Precision\nup;1;Linear;1;14336;4096;bf16\n"
        "down;2;Linear;16;64;32;i8",
        f"case\n{CLEAN[0]}\n{CLEAN[1]}\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_a_csv_as_it_is_saved_gives_the_same_cases(text, encoding):
    Path("a.csv").write_bytes(text.encode(encoding, "ignore"))
    assert [case.id for case in ukbench.add_cases(from_file="a.csv").added] == CLEAN


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("title\nM,N,K\n1,2,3\n\n1,two,3\n", "a.csv:5: n=two"),
        ("M,N,K\n1,14,336,3\n", "a.csv:2: it has 4 cells"),
        ("M;N;K\n1;2.000;3\n", "may be 2 or 2000"),
        ("M,N,K\n1,2,\n", "a.csv:2: "),
        ("a,b\n1,2\n", "has no header"),
    ],
)
def test_a_line_that_cannot_be_read_is_named_and_nothing_is_added(text, told, capsys):
    Path("a.csv").write_text(text)
    status, _, err = command("add --from a.csv", capsys)
    assert (status, told in err, Path("tracked.toml").exists()) == (2, True, False), err


@pytest.mark.parametrize(
    ("changes", "phase", "weights"),
    [
        # Llama 3 8B has 8.03e9 parameters, of which its embedding and its norms are no matmul's.
        ({}, "decode", 8_030_261_248 - 128256 * 4096 - 65 * 4096),
        (
            {"num_local_experts": 8, "num_experts_per_tok": 2, "vocab_size": 32000},
            "decode",
            32 * (2 * 4096 * (4096 + 1024) + 8 * 4096 + 2 * 3 * 4096 * 14336) + 32000 * 4096,
        ),
        (
            {"model_type": "bert", "hidden_act": "gelu", "num_key_value_heads": None},
            "encoder",
            32 * (4 * 4096 * 4096 + 2 * 4096 * 14336),
        ),
    ],
    ids=["GQA", "experts", "encoder"],
)
def test_the_matmuls_of_a_config_read_the_weights_that_a_token_needs(changes, phase, weights):
    Path("config.json").write_text(json.dumps(LLAMA | changes))
    ukbench.add_cases(from_file="config.json")
    uses = [(x.spec, y) for x in tracked() for y in x.labels if y.name.startswith(phase)]
    tokens = 1 if phase == "decode" else 512
    assert sum(y.count * x.flops for x, y in uses if "matmul" in x.name) == 2 * weights * tokens
    assert [y.count for x, y in uses if x.name == "attention"] == [32]
    assert f"# {phase} q_proj" in Path("tracked.toml").read_text()


def test_an_mlir_file_gives_back_the_cases_that_it_was_made_from(capsys):
    cases = [
        "matmul B=2 M=8 N=12 K=16 dtype=i8 transpose_b=true",
        "attention B=2 H=4 Hkv=2 Sq=8 Sk=16 D=8 dtype=f32 causal=true",
    ]
    for case in map(ukbench.parse_case, cases):
        Path("m.mlir").write_text(case.workload.mlir("fused" if case.op == "attention" else None))
        assert ukbench.add_cases(from_file="m.mlir").added == [case]
    line = f"add --from {CHECKOUT}/examples/linear.mlir --input 4x256 --static"
    assert "added matmul M=4" in command(line, capsys).out


def test_lists_as_json_and_completion(capsys):
    (case,) = json.loads(command(f"list {CLEAN[0]} name=up --json", capsys).out)
    assert (case["case"], case["labels"][0]["name"], len(case["rows"])) == (CLEAN[0], "up", 3)
    assert json.loads(command("list --suites --json", capsys).out)[0]["name"] == "default"
    assert "_UKBENCH_COMPLETE=bash_complete" in command("completion bash", capsys).out


def test_counts_add_up_only_for_the_whole_of_one_model():
    def groups(**selection):
        jobs = ukbench.list_jobs(ukernels="off", **selection)
        return {x.group for job in jobs for x in job.case.labels if x.count}

    Path("config.json").write_text(json.dumps(LLAMA))
    ukbench.add_cases(from_file="config.json")
    assert (groups(keyword="decode"), groups(keyword="q_proj")) == ({"decode"}, set())
    with pytest.raises(ukbench.UsageError, match="already counts decode/attention"):
        ukbench.add_cases(from_file="config.json", context=4096)
    ukbench.add_cases(from_file="config.json", context=4096, suite="long")
    assert {"default/decode", "long/decode"} < groups(suite="default,long")


def test_gemma_3_has_its_classes_defaults_and_a_window_in_five_layers_of_six():
    sizes = {"hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34}
    text = {"model_type": "gemma3_text", "sliding_window": 1024, **sizes}
    Path("config.json").write_text(json.dumps({"model_type": "gemma3", "text_config": text}))
    ukbench.add_cases(from_file="config.json", tokens=2048)
    layers = {y.name: (x.spec, y.count) for x in tracked() for y in x.labels}
    near, count = layers["prefill/sliding_attention"]
    assert (near.H, near.Hkv, near.D, near.window, count) == (8, 4, 256, 1024, 29)
    assert layers["decode/lm_head"][0].N == 262208
