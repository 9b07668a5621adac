"""The user's own alias for a site's host. The real `ssh -G` reads the config; nothing logs in."""

import pytest
from support.offline import save_facts

import ctk
from ctk.clusters import login, profile, sockets
from ctk.clusters.cluster import Cluster
from ctk.common.errors import LoginRefused

CONFIG = """
Host mila
    HostName login.server.mila.quebec
Host narval fir trillium trillium-gpu
    HostName %h.alliancecan.ca
Host second-account
    HostName NARVAL.alliancecan.ca
Host nibi
    HostName somewhere.invalid
Host lab
    HostName login.lab.invalid
"""


@pytest.fixture
def config(project, tmp_path):
    (tmp_path / "config").write_text(CONFIG)
    (project / "lab.toml").write_text('host = "login.lab.invalid"\nport = 2200')
    (project / "group.toml").write_text('extends = "mila"')
    return tmp_path / "config"


@pytest.fixture
def logins(tmp_path, monkeypatch):
    """The command line of each login that ctk would have made. All of them are refused."""
    commands = []

    def refuse(command, *_, **__):
        commands.append(command)
        return "Permission denied (publickey)."

    monkeypatch.setattr(login, "_errors_of", refuse)
    monkeypatch.setattr(login, "_failures", {})
    monkeypatch.setattr(sockets, "_folders", lambda: [tmp_path / "sockets"])
    return commands


@pytest.mark.parametrize(
    ("name", "site", "alias"),
    [
        ("work", "mila", "mila"),
        ("work", "group.toml", "mila"),
        ("work", "lab.toml", "lab"),
        ("trillium", "trillium", "trillium-gpu"),
        ("second-account", "narval", "second-account"),
        ("fir", "narval", "narval"),
        ("nibi", "nibi", None),
        ("rorqual", "rorqual", None),
    ],
)
def test_only_an_alias_for_the_sites_host_is_used(config, capsys, logins, name, site, alias):
    ctk.add_cluster(name, site=site, ssh_config=config)

    assert (profile.load(name).ssh_alias, logins) == (alias, [])
    assert (f"SSH alias '{alias}'" in capsys.readouterr().err) == bool(alias)


def test_a_login_takes_the_alias_with_the_sites_port_and_the_given_user(config, logins):
    ctk.add_cluster("work", site="lab.toml", ssh_config=config, user="me")

    with pytest.raises(LoginRefused):
        Cluster("work").host.connect()

    assert logins[0][-1] == "lab" and "-p 2200 -l me" in " ".join(logins[0])


def test_a_given_host_wins_and_another_site_gets_its_own_alias(config, logins):
    ctk.add_cluster("work", site="narval", ssh_config=config)
    ctk.add_cluster("work", site="rorqual")
    assert profile.load("work").ssh_alias is None

    ctk.add_cluster("work", site="lab.toml")
    ctk.add_cluster("work", host="other.invalid")
    assert [command[-1] for command in logins] == ["other.invalid"]


@pytest.mark.parametrize(
    ("has_worked", "destination"), [(False, "lab"), (True, "login.lab.invalid")]
)
def test_an_older_profile_gets_the_alias_unless_it_has_worked_without(
    project, config, logins, has_worked, destination
):
    profile.save("work", {"site": str(project / "lab.toml"), "ssh_config": str(config)})
    if has_worked:
        save_facts("work")

    with pytest.raises(LoginRefused) as refusal:
        ctk.login("work")

    assert [command[-1] for command in logins] == [destination]
    assert ("ctk cluster add work --host lab" in refusal.value.next_step) == has_worked


def test_an_alias_that_now_leads_elsewhere_is_not_followed(config, logins):
    ctk.add_cluster("work", site="lab.toml", ssh_config=config)
    config.write_text("Host lab\nHostName elsewhere.invalid\n")

    with pytest.raises(LoginRefused, match="'lab' no longer leads to login"):
        Cluster("work").host.connect()
    with pytest.raises(LoginRefused, match="Permission denied"):
        ctk.login("work")

    assert [command[-1] for command in logins] == ["login.lab.invalid"]
