"""Shell completions and the systemd unit."""

import re
import shlex
import signal
import urllib.request
from pathlib import Path

import pytest

UNIT = (Path(__file__).parents[2] / "deploy/paceline.service").read_text()


@pytest.fixture
def paceline(installed):
    return str(installed / "git/bin/paceline")


@pytest.mark.parametrize(("typed", "offered"), [("paceline se", "serve"), ("paceline serve --adm", "--admin-listen")])
def test_bash_completes_commands_and_options(run, paceline, typed, offered):
    script = f"""
        source <({paceline} completions bash)
        COMP_WORDS=({typed}) COMP_CWORD={len(typed.split()) - 1}
        _paceline paceline "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
        echo "${{COMPREPLY[@]}}"
    """
    assert run("bash", "-c", script)[0].split() == [offered]


def test_systemd_accepts_the_unit(run, paceline, tmp_path):
    (tmp_path / "paceline.service").write_text(UNIT.replace("/usr/local/bin/paceline", paceline))
    assert "paceline.service" not in "".join(run("systemd-analyze", "verify", "./paceline.service"))


def test_the_units_command_serves_survives_its_reload_and_stops_cleanly(launch, run, paceline, tmp_path, sim):
    def command(name):
        line = re.search(rf"^{name}=(.*)", UNIT, re.MULTILINE)[1].replace("/usr/local/bin/paceline", paceline)
        return shlex.split(re.sub("/(etc|var/lib)/paceline", str(tmp_path), line))

    (tmp_path / "paceline.toml").write_text("status_feeds = false")
    service = launch(*command("ExecStart"), "--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0", *sim.upstreams())
    url = re.search(r'url="?(http://[\d.:]+)', service.stderr.readline())[1]
    run(*(word.replace("$MAINPID", str(service.pid)) for word in command("ExecReload")))
    assert any("reload" in line for line in service.stderr)
    with urllib.request.urlopen(f"{url}/openai/v1/models") as reply:
        assert reply.status == 200
    service.send_signal(signal.SIGTERM)
    assert service.wait(60) == 0
