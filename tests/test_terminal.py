"""Terminal output: `status`, `top`, progress bars, completions and man pages."""

import json
import re
import signal
import subprocess

import pytest

from harness import sprat
from harness.errors import require_program
from harness.terminal import Terminal
from harness.traffic import can_ping

PROGRESS_BAR_PATTERN = r"\[[=> ]+\] +\d+%"
BENCH_ARGUMENTS = ["bench", "--esp", "aes128gcm16", "--millis", "30"]


def run_command(*argv):
    return subprocess.run(argv, capture_output=True, text=True, check=True).stdout


def start_top(gateway):
    socket = str(gateway.control_socket)
    return Terminal(sprat.get_binary(), "top", "--interval", "0.1", "--socket", socket)


def start_with_many_tunnels(lab, count):
    """Starts `count` tunnels. The first is established, and the others are unreachable."""
    a, b = lab.add_two_sites()
    sprat.start_daemon(b, sprat.make_responder_tunnel(b, a))
    gateway = sprat.start_daemon(
        a, sprat.make_tunnel(a, b), *sprat.make_unreachable_tunnels(a, b, count - 1)
    )
    return gateway.wait_until_up(), a, b


def test_status_of_1000_tunnels_fits_one_screen(lab):
    gateway, a, _ = start_with_many_tunnels(lab, 1000)
    text = gateway.get_status_text()
    assert len(text.splitlines()) < 50
    assert text.splitlines()[1].startswith("silent0 ")
    assert "and 970 more" in text
    assert re.search(r"^tunnels +1 up, \d+ (connecting|down)", text, re.MULTILINE)
    rows = re.findall(
        r"^(?:silent\d+|site) ", gateway.run_control_command("status", "--all"), re.MULTILINE
    )
    assert len(rows) == 1000

    single_status = gateway.run_control_command("status", "SITE")
    assert single_status.startswith("site: up\n")
    assert "10.1.0.0/24 <-> 10.2.0.0/24" in single_status
    assert "silent" not in single_status
    selected_tunnels = json.loads(gateway.run_control_command("status", "silent7", "--json"))[
        "tunnels"
    ]
    assert [tunnel["name"] for tunnel in selected_tunnels] == ["silent7"]
    result = a.host.run_unchecked(
        sprat.get_binary(), "status", "stie", "--socket", str(gateway.control_socket)
    )
    assert result.returncode == 1
    assert 'did you mean "site"?' in result.stderr


def test_status_escapes_bidirectional_control_character(lab):
    a, b = lab.add_two_sites()
    gateway = sprat.start_daemon(a, sprat.make_tunnel(a, b, name="a\u202eb"))
    assert gateway.get_status_text().startswith("a\\u{202e}b: ")


def test_top_shows_rates_drops_and_backends(lab):
    gateway, a, b = start_with_many_tunnels(lab, 2)
    assert can_ping(a, b)
    with start_top(gateway) as terminal:
        terminal.wait_for_screen(r"^site +up +0 b/s +0 b/s")
        a.host.spawn("ping", "-qi0.01", "-w60", "-s1000", "-I", a.inner, b.inner)
        a.host.spawn("ping", "-qi0.01", "-w60", "-I", a.inner, "10.100.0.1")
        terminal.wait_for_screen(r"^site +up +[\d.]+ [kM]b/s +[\d.]+ [kM]b/s +[1-9]")
        terminal.wait_for_screen(r"^simd +[\d.]+ [kM]b/s +\d+ +100% +#{20}$")
        terminal.wait_for_screen(r"^no_sa +[1-9]\d* +[1-9]")

        gateway.process.stop()
        terminal.wait_for_screen("cannot reach the daemon")
        gateway.start()
        terminal.wait_for_screen(r"^site +up")


def test_top_fits_the_window_sorts_and_scrolls(lab):
    gateway, _, _ = start_with_many_tunnels(lab, 60)
    with start_top(gateway) as terminal:
        assert len(terminal.wait_for_screen(r"^1-\d+ of 60 by traffic").splitlines()) == 24
        terminal.send_keys("s")
        assert "site" not in terminal.wait_for_screen("by name")
        terminal.send_keys("\x1b[B")
        assert "silent0 " not in terminal.wait_for_screen(r"^2-\d+ of 60")
        terminal.resize(100, 30)
        lines = terminal.wait_for_screen("^1-60 of 60").splitlines()
        assert max(map(len, lines)) <= 30
        terminal.resize(1, 1)
        terminal.send_keys("q")
        assert terminal.wait() == 0


@pytest.mark.parametrize("exit_input", ["q", "\x03", signal.SIGTERM])
def test_top_restores_terminal_on_exit(lab, exit_input):
    a, b = lab.add_two_sites()
    with start_top(sprat.start_daemon(a, sprat.make_tunnel(a, b))) as terminal:
        terminal.wait_for_screen("TUNNEL")
        assert terminal.get_attributes() != terminal.initial_attributes
        if isinstance(exit_input, str):
            terminal.send_keys(exit_input)
        else:
            terminal.process.send_signal(exit_input)
        assert terminal.wait() == 0
        assert terminal.get_attributes() == terminal.initial_attributes
        assert terminal.read_output().endswith("\x1b[?25h\x1b[?1049l")


def test_top_rejects_pipe(lab):
    a, b = lab.add_two_sites()
    socket = str(sprat.start_daemon(a, sprat.make_tunnel(a, b)).control_socket)
    result = a.host.run_unchecked(sprat.get_binary(), "top", "--socket", socket)
    assert (result.returncode, result.stdout) == (1, "")
    assert "status --json" in result.stderr


@pytest.mark.parametrize(
    "command", [BENCH_ARGUMENTS, ["demo", "--seconds", "1"]], ids=["bench", "demo"]
)
def test_progress_bar_appears_only_on_terminal(lab, command):
    with lab.add_host("any").enter_namespace():
        with Terminal(sprat.get_binary(), *command) as terminal:
            assert terminal.wait(60) == 0, terminal.read_output()
            assert re.search(PROGRESS_BAR_PATTERN, terminal.read_output())
            assert not re.search(
                PROGRESS_BAR_PATTERN, terminal.read_output().rpartition("\x1b[2K")[2]
            )
        with Terminal(sprat.get_binary(), *command, stdout=subprocess.PIPE) as terminal:
            assert terminal.wait(60) == 0, terminal.read_output()
            assert terminal.read_output() == ""
            assert re.fullmatch(r"[ -~\n]+Gb/s[ -~\n]+", terminal.process.stdout.read().decode())


def test_json_has_no_progress_bar_even_on_a_terminal():
    with Terminal(sprat.get_binary(), *BENCH_ARGUMENTS, "--json") as terminal:
        assert terminal.wait() == 0
        assert json.loads(terminal.read_output())


def list_commands():
    listing = run_command(sprat.get_binary(), "--help").split("Commands:")[1].split("Options:")[0]
    names = set(re.findall(r"^  (\S+)", listing, re.MULTILINE)) - {"help"}
    assert {"run", "import", "top"} <= names
    return names


def test_bash_completes_commands_and_options():
    def get_completions(*words):
        script = f"""source <({sprat.get_binary()} completions bash)
            COMP_WORDS=({" ".join(words)}) COMP_CWORD={len(words) - 1}
            _sprat sprat {words[-1]} {words[-2]}
            echo "${{COMPREPLY[@]}}"
        """
        return run_command("bash", "-c", script).split()

    assert list_commands() <= set(get_completions("sprat", "''"))
    assert get_completions("sprat", "import", "--str") == ["--strict"]
    for shell in ("zsh", "fish"):
        assert "swanctl-dir" in run_command(sprat.get_binary(), "completions", shell)


def test_every_command_and_key_is_in_a_man_page(tmp_path):
    run_command(sprat.get_binary(), "manpages", tmp_path)
    pages = {}
    for path in tmp_path.glob("man?/*"):
        argv = [require_program("groff"), "-man", "-Tutf8", "-k", "-ww", "-P-cbou", path]
        result = subprocess.run(argv, capture_output=True, text=True, check=True)
        assert result.stderr == "", path
        pages[path.name] = result.stdout
    assert {"sprat.1", "sprat-fpga-info.1", *(f"sprat-{name}.1" for name in list_commands())} <= {
        *pages
    }
    assert "--swanctl" in pages["sprat-init.1"]
    assert re.search(r"^ +dpd_timeout\s+Default: \"20s\"", pages["sprat.toml.5"], re.MULTILINE)
    assert "| ---" not in pages["sprat.toml.5"]
