import re

import pexpect
import pytest

SAVES_AND_GOES_NAN = """
    import torch
    with open("runs", "a") as file:
        file.write("x")
    weight = torch.zeros(3, requires_grad=True)
    torch.save(weight, "checkpoint.pt")
    weight.abs().sqrt().sum().backward()
"""


def on_terminal(project, *args, **env):
    env = {**project.env, "TERM": "xterm-256color", **env}
    options = {"cwd": project.folder, "env": env, "encoding": "utf-8", "timeout": 120}
    return pexpect.spawn(project.tool[0], ["reduce", "train.py", "--out", "out", *args], **options)


def screen_and_status(terminal):
    screen = terminal.read()
    terminal.close()
    return screen, terminal.exitstatus


@pytest.mark.parametrize("colour", [True, False])
def test_progress_is_live_and_no_color_is_honoured(plain, colour):
    plain.write("train.py", "name = input('name? ')\nraise KeyError(len(name) * 0)\n")
    terminal = on_terminal(plain, **({} if colour else {"NO_COLOR": "1"}))
    terminal.expect_exact("name? ")
    terminal.sendline("typed")
    screen, _ = screen_and_status(terminal)
    assert re.search(r"Reducing the source.*\d+ candidates, \d+ s", screen)
    assert screen.count("\x1b[?25l") == screen.count("\x1b[?25h") > 0  # the cursor is shown again
    assert bool(re.search(r"\x1b\[(\d+;)*[39][0-8][;m]", screen)) == colour


def test_ctrl_c_reaches_the_script_once(plain):
    plain.write(
        "train.py",
        """
        import time
        try:
            print("training", flush=True)
            time.sleep(600)
        except KeyboardInterrupt:
            time.sleep(1)
            print("saved")
        """,
    )
    terminal = on_terminal(plain)
    terminal.expect_exact("training")
    terminal.sendintr()
    screen, status = screen_and_status(terminal)
    assert (status, "saved" in screen) == (130, True)
    plain.assert_nothing_is_left()


def test_it_asks_before_it_lets_a_script_write_again(project):
    project.write("train.py", SAVES_AND_GOES_NAN)
    terminal = on_terminal(project)
    terminal.expect(r"The script wrote checkpoint.pt, runs\. Run it again.*\[y/N\]")
    assert project.read("runs") == "x"
    terminal.sendline("y")
    terminal.expect_exact("Try the edit on a copy of your program? [y/N]")
    terminal.sendline("n")
    assert screen_and_status(terminal)[1] == 0
    assert project.read("runs") == "xx"
    assert "sqrt" in project.read("out/repro.py")


def test_without_a_terminal_only_max_runs_allows_that(project):
    project.write("train.py", SAVES_AND_GOES_NAN)
    assert "--max-runs" in project.reduce("train.py", code=1)["reason"]
    assert project.read("runs") == "x"
    assert "\x1b" not in project.last.stdout + project.last.stderr
    run = project.run("reduce", "train.py", "--max-runs", 2)
    assert (run.returncode, project.read("runs")) == (0, "xxx")
    assert "Running it again" in run.stderr
