import os

import pytest

from agentpier.cli.project import project_sources


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The working folder is two below it."""
    (tmp_path / "src/deep").mkdir(parents=True)
    (tmp_path / ".env").write_text("AP_PORT=7\n")
    (tmp_path / "agentpier.yaml").write_text("workspace: notes\n")
    monkeypatch.chdir(tmp_path / "src/deep")
    return tmp_path


def test_a_parents_files_are_used_and_named(project, capsys):
    setup = project_sources().read()
    assert (setup.settings.port, setup.config.workspace) == (7, project / "notes")
    assert setup.data_dir == project / ".agentpier"
    assert capsys.readouterr().err == f"Using {project}/.env and {project}/agentpier.yaml.\n"


def test_a_path_starts_from_where_it_was_written(project, monkeypatch):
    (project / ".env").write_text("AP_DATA_DIR=in-file")
    (project / "src/deep/own.yaml").write_text("{}")
    setup = project_sources(config="own.yaml").read()
    assert (setup.config_path, setup.data_dir) == (
        project / "src/deep/own.yaml",
        project / "in-file",
    )
    monkeypatch.setenv("AP_DATA_DIR", "typed")
    assert project_sources().read().data_dir == project / "src/deep/typed"


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        (lambda at, patch: patch.setattr(os, "geteuid", lambda: 4242), "another user owns"),
        (lambda at, patch: at.chmod(0o1777), "every user can write"),
        (lambda at, patch: (at / "agentpier.yaml").chmod(0o666), "every user can write"),
        (lambda at, patch: (at / "src/deep/.agentpier").mkdir(), "spend of its own"),
        (lambda at, patch: (at / "src/.git").mkdir(), ""),
        (lambda at, patch: patch.setenv("HOME", str(at / "src")), ""),
    ],
)
def test_where_a_parents_files_are_not_used(project, monkeypatch, capsys, change, warning):
    change(project, monkeypatch)
    setup = project_sources().read()
    assert (setup.settings.port, setup.config_path) == (8000, None)
    assert warning in capsys.readouterr().err


async def test_the_picker_saves_in_the_project_from_a_subfolder(cli):
    cli.write(".env", "GROQ_API_KEY=s3cret\n")
    dotenv, cli.directory = cli.directory / ".env", cli.directory / "sub"
    cli.directory.mkdir()
    screen = await cli.on_terminal("config", "set")
    await screen.answer("or `all`: ", "log_lev")
    await screen.answer("or `all`: ", "1")
    await screen.answer("AP_LOG_LEVEL: ", "loud")
    await screen.expect("Input should be")
    await screen.answer("AP_LOG_LEVEL: ", "debug")
    assert await screen.exit_code() == 0 and "s3cret" not in screen.text
    assert dotenv.read_text() == "GROQ_API_KEY=s3cret\nAP_LOG_LEVEL=debug\n"
    assert (await cli("config", "set")).code == 2
