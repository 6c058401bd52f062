"""Static checks of the systemd, Docker and Kubernetes deployment files."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import typer
import yaml

from infra.cli.deploy import write_deploy_files
from infra.cli.main import app
from infra.errors import SiteError
from infra.servers.programs import find_program
from infra.site.settings import BROKER_PORT

REPOSITORY_ROOT = Path(__file__).parents[2]
DEPLOY_DIRECTORY = REPOSITORY_ROOT / "infra" / "deploy"
EXECUTABLE = "/opt/doorward/bin/doorward"
SERVICES = [
    "doorward-backup.service",
    "doorward-centre.service",
    "doorward-door@front-door.service",
    "doorward-local-matcher@8890.service",
    "doorward-matcher@8890.service",
]
DOCKERFILE = (DEPLOY_DIRECTORY / "docker" / "Dockerfile").read_text()
COMPOSE = yaml.safe_load((DEPLOY_DIRECTORY / "docker" / "compose.yaml").read_text())
MANIFESTS = {
    manifest["kind"]: manifest
    for path in DEPLOY_DIRECTORY.glob("kubernetes/*.yaml")
    for manifest in yaml.safe_load_all(path.read_text())
}
POD = MANIFESTS["Deployment"]["spec"]["template"]
[CONTAINER] = POD["spec"]["containers"]


def skip_or_fail_in_ci(requirement):
    if os.environ.get("CI"):
        pytest.fail(f"needs {requirement}")
    pytest.skip(f"needs {requirement}")


def run_command(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def run_systemd_tool(tool, *arguments, **options):
    executable = shutil.which(f"systemd-{tool}") or skip_or_fail_in_ci(f"systemd-{tool}")
    return run_command(executable, *arguments, **options)


@pytest.fixture
def unit_directory(tmp_path):
    """Units whose ExecStart is `true`, because systemd-analyze requires the executable to exist."""
    write_deploy_files(tmp_path)
    for path in tmp_path.glob("systemd/*.service"):
        path.write_text(path.read_text().replace(EXECUTABLE, shutil.which("true")))
    return tmp_path / "systemd"


def test_systemd_units_pass_verification(unit_directory):
    names = [*SERVICES, "doorward-backup.timer"]
    assert {re.sub(r"@[^.]+", "@", name) for name in names} == {
        path.name for path in unit_directory.iterdir() if path.is_file()
    }
    result = run_systemd_tool("analyze", "verify", *(unit_directory / name for name in names))
    # A misspelt setting is only a warning.
    assert "doorward" not in result.stdout + result.stderr
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("service", SERVICES)
def test_systemd_service_exposure_is_at_most_2(unit_directory, service):
    result = run_systemd_tool(
        "analyze", "security", "--offline=yes", "--threshold=20", unit_directory / service
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("name", ["centre", "matcher@", "local-matcher@"])
def test_service_with_workers_outlives_oom_kill_of_one(name):
    unit = DEPLOY_DIRECTORY / f"systemd/doorward-{name}.service"
    assert "OOMPolicy=continue" in unit.read_text().splitlines()


def test_sysusers_creates_accounts_named_in_units(tmp_path):
    (tmp_path / "etc").mkdir()
    result = run_systemd_tool(
        "sysusers", "--dry-run", "--root", tmp_path, DEPLOY_DIRECTORY / "sysusers.d/doorward.conf"
    )
    text = "".join(path.read_text() for path in DEPLOY_DIRECTORY.glob("systemd/*.service"))
    created_users = re.findall(r"Creating user '?([\w-]+)", result.stderr)
    assert set(created_users) == set(re.findall(r"^User=(.+)", text, re.MULTILINE))


def list_deployed_commands():
    """Yield the arguments that each deployment file passes to `doorward`."""
    for path in sorted(DEPLOY_DIRECTORY.glob("systemd/*.service")):
        [line] = re.findall(rf"^ExecStart={EXECUTABLE} (.+)", path.read_text(), re.MULTILINE)
        yield shlex.split(line.replace("%i", "8890"))
    yield from map(json.loads, re.findall(r"^CMD (.+)", DOCKERFILE, re.MULTILINE))
    services = COMPOSE["services"]
    yield from (services[name]["command"] for name in ("centre", "dashboards"))
    yield services["centre"]["healthcheck"]["test"][2:]
    yield CONTAINER["args"]


def parse_command(arguments, command):
    """Parse `arguments` for `command` without invoking it, and return the Click context."""
    while hasattr(command, "commands"):
        command, *arguments = command.get_command(None, arguments[0]), *arguments[1:]
    return command.make_context(command.name, arguments)


@pytest.fixture(scope="module")
def cli():
    return typer.main.get_command(app)


@pytest.mark.parametrize("arguments", list(list_deployed_commands()), ids=" ".join)
def test_cli_accepts_every_deployed_command(cli, arguments):
    assert parse_command(arguments, cli).args == []


def test_parse_command_rejects_unknown_option(cli):
    with pytest.raises(Exception, match="No such option"):
        parse_command(["centre", "--sight", "site"], cli)


@pytest.fixture
def run_compose_config(tmp_path):
    if shutil.which("docker") and run_command("docker", "compose", "version").returncode == 0:
        compose = ["docker", "compose"]
    else:
        try:
            compose = [find_program("docker-compose", "docker-compose")]
        except SiteError as error:
            skip_or_fail_in_ci(f"Docker Compose: {error}")
    shutil.copy(DEPLOY_DIRECTORY / "docker" / "compose.yaml", tmp_path)
    return lambda password: run_command(
        *compose,
        *("config", "--format", "json"),
        cwd=tmp_path,
        env=os.environ | {"GRAFANA_PASSWORD": password},
    )


def test_compose_file_is_valid_and_confines_every_service(run_compose_config):
    result = run_compose_config("for this test")
    assert result.returncode == 0, result.stderr
    services = json.loads(result.stdout)["services"]
    for service in services.values():
        assert (service["read_only"], service["cap_drop"]) == (True, ["ALL"])
        assert "ports" not in service
    grafana = services["grafana"]
    assert grafana["environment"]["GF_SERVER_HTTP_ADDR"] == "127.0.0.1"
    assert {volume["source"] for volume in grafana["volumes"]} == {"dashboards", "grafana"}


def test_grafana_has_no_default_password(run_compose_config):
    result = run_compose_config("")
    assert result.returncode != 0
    assert "GRAFANA_PASSWORD" in result.stderr


def test_images_and_deployments_use_same_non_root_user():
    stages = re.split(r"^FROM .+ AS (\w+)$", DOCKERFILE, flags=re.MULTILINE)
    user = POD["spec"]["securityContext"]["runAsUser"]
    assert user != 0
    for name in ("matcher", "centre"):
        users = re.findall(r"^USER (.+)", stages[stages.index(name) + 1], re.MULTILINE)
        assert users[-1] == f"{user}:{user}"
    assert COMPOSE["services"]["grafana"]["user"] == f"{user}:0"


@pytest.mark.parametrize("version", ["1.30", "1.37"])
def test_manifests_match_kubernetes_schemas(version):
    try:
        from kubernetes_validate import ValidationError, validate  # noqa: PLC0415
    except ModuleNotFoundError:
        skip_or_fail_in_ci("the kubernetes-validate package")
    for manifest in MANIFESTS.values():
        validate(manifest, version, strict=True)
    with pytest.raises(ValidationError):
        validate(MANIFESTS["Namespace"] | {"misspelt": 1}, version, strict=True)


def test_manifests_have_consistent_labels_paths_and_ports():
    policy = MANIFESTS["NetworkPolicy"]["spec"]
    for selector in (
        MANIFESTS["Deployment"]["spec"]["selector"],
        MANIFESTS["PodDisruptionBudget"]["spec"]["selector"],
        POD["spec"]["topologySpreadConstraints"][0]["labelSelector"],
        policy["podSelector"],
    ):
        assert selector["matchLabels"] == POD["metadata"]["labels"]
    *_, config_path, _, monitor_address = CONTAINER["args"]
    assert str(Path(config_path).parent) == CONTAINER["volumeMounts"][0]["mountPath"]
    assert monitor_address == f"0.0.0.0:{CONTAINER['ports'][0]['containerPort']}"
    allowed_ports = {port["port"] for rule in policy["egress"] for port in rule["ports"]}
    assert BROKER_PORT in allowed_ports


def test_write_deploy_files_rejects_non_empty_directory(tmp_path):
    write_deploy_files(tmp_path / "deploy")
    compose_path = tmp_path / "deploy" / "docker" / "compose.yaml"
    compose_path.write_text("mine")
    with pytest.raises(SiteError, match="not empty"):
        write_deploy_files(tmp_path / "deploy")
    assert compose_path.read_text() == "mine"
