"""`gpu-runner eval`: its output, its contexts file and its exit statuses."""

import hashlib

import pytest


@pytest.mark.parametrize("expression, value", [
    ("", None),
    ("-1", -1),
    ("format('{0}!', 'é')", "é!"),
    ("fromJSON('[true, {}]')", [True, {}]),
    ("NaN", None),
    ("-Infinity", None),
])
@pytest.mark.parametrize("options", [[], ["--json"]])
def test_prints_one_json_document(runner, options, expression, value):
    assert runner("eval", *options, "--", expression).json == value


def test_contexts_keep_their_order(runner):
    (runner.folder / "contexts.json").write_text('{"matrix": {"z": 1, "a": 2}}')
    assert runner("eval", "--contexts", "contexts.json", "--", "MATRIX.*").json == [1, 2]


def test_hashes_files_of_the_current_folder(runner):
    (runner.folder / "deps.lock").write_bytes(b"pinned")
    expected = hashlib.sha256(hashlib.sha256(b"pinned").digest()).hexdigest()
    assert runner("eval", "--", "hashFiles('*.lock')").json == expected


@pytest.mark.parametrize("expression, status, message", [
    ("1 ==\n  github", 2, "Unrecognized named-value: 'github'. "
                          "Located at position 8 within expression: 1 ==\n  github"),
    ("format('{')", 1, "The following format string is invalid: {"),
])
def test_errors_go_to_standard_error(runner, expression, status, message):
    output = runner("eval", "--", expression, status=status)
    assert message in output.err
    assert output.out == ""


@pytest.mark.parametrize("content, message", [
    (None, "No such file"), ("{", "invalid JSON"), ("[]", "must hold a JSON object"),
])
def test_refuses_a_bad_contexts_file(runner, content, message):
    if content is not None:
        (runner.folder / "contexts.json").write_text(content)
    assert message in runner("eval", "--contexts", "contexts.json", "--", "1", status=2).err
