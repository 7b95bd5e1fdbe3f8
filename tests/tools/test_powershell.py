import json
import os

import pytest

from batchpool import TaskTimeoutError, WorkerDiedError
from batchpool.tools.powershell import PowerShell, ScriptError
from tests.support.photos import awkward_texts
from tests.support.requirements import require_program


@pytest.fixture
def pwsh(folder):
    require_program("pwsh", "powershell")
    with PowerShell(max_workers=1, task_timeout=60, spawn_timeout=60) as client:
        yield client


def test_arguments_are_data_and_output_is_plain(pwsh):
    texts = ["", "\0", "-Name", "2020-01-01T00:00:00Z", "‘‚‛", "a" * 9000]
    texts += awkward_texts(7, 200, unicode_only=True)
    args = [*texts, 1, -(2**70), 1.5, None, True, [], [[1], 2], {"a'": [None]}]
    assert json.loads(pwsh.run("ConvertTo-Json -Depth 5 $args", *args).stdout) == args
    assert pwsh.run("$args", *texts).stdout == "".join(f"{text}\n" for text in texts)

    binary = "param($data) [Console]::OpenStandardOutput().Write($data, 0, $data.Length)"
    assert pwsh.run(binary, bytes(range(256))).stdout_bytes == bytes(range(256))
    results = pwsh.map("$args[0] * 2", [4, "ab", "\udcff", object()], return_exceptions=True)
    number, text, *refused = results
    assert (number.stdout, text.stdout) == ("8\n", "abab\n")
    assert list(map(type, refused)) == [ValueError, TypeError]

    result = pwsh.run("Write-Warning w; Write-Host -Fore Red h; [pscustomobject]@{a = 1; b = 2}")
    assert (result.stdout.split(), result.stderr) == (["h", *"ab--12"], "w\n")


def test_no_script_hangs_or_harms_the_next(pwsh, folder):
    (folder / "[é]").mkdir()
    os.chdir("[é]")
    for script, status in [
        ("", 0),
        ("if ($true) {\n\n  'a block'\n}", 0),
        ("'open", 1),
        ("throw 'thrown'", 1),
        ("Get-Item nonesuch; exit 0", 1),
        ("exit 3", 3),
        ("exit -2", -2),
        ("sh -c 'exit 4'", 4),
        ("break", 0),
        ("Read-Host", 1),
        ("$input; [Console]::In.ReadLine(); sh -c cat", 0),
        ("[Console]::OpenStandardInput().ReadByte()", 0),
        ("[Console]::SetOut([IO.TextWriter]::Null)", 0),
        ("$env:LEFT = $left = $script:left = 1; $env:PATH = ''; cd /; function sh {}", 0),
    ]:
        assert pwsh.submit(script, check=False).result().status == status, script
        following = pwsh.run('"$left$env:LEFT$LASTEXITCODE"; sh -c "pwd -P"')
        assert (following.stdout, following.stderr) == (f"0\n{os.getcwd()}\n", ""), script
    assert not pwsh.pool.stats()["worker_ends"]

    with pytest.raises(ScriptError, match="status 1; stderr: thrown") as caught:
        pwsh.run("'before'; throw 'thrown'")
    assert caught.value.result.stdout == "before\n"


def test_a_worker_that_hangs_or_dies_is_replaced(pwsh):
    with pytest.raises(TaskTimeoutError):
        pwsh.run("Start-Sleep 100", timeout=0.1)
    with pytest.raises(WorkerDiedError, match="status 5"):
        pwsh.run("[Environment]::Exit(5)")
    assert pwsh.run("$env:POWERSHELL_TELEMETRY_OPTOUT").stdout == "1\n"
