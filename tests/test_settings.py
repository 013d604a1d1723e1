import re
import tomllib
from pathlib import Path

import pytest
import yaml

from sors_proxy import ConfigurationError, Settings
from sors_proxy.planner import Reason
from sors_proxy.settings import SETTINGS, shown_default

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        *(("dry_run", word, True) for word in ("True", "on", "1", " YES ", '"true"', "true # for now")),
        *(("enable_metrics", word, False) for word in ("False", "off", "0", "no")),
        *(
            ("vllm_backend", url, "http://gpu:8000")
            for url in ("gpu:8000", "http://gpu:8000/", "http://gpu:8000/v1/", "HTTP://gpu:8000/v1")
        ),
        ("vllm_backend", "https://gpu/team/v1", "https://gpu/team"),
        ("max_request_bytes", "64 MiB", 64 << 20),
        ("max_request_bytes", "2MB", 2_000_000),
        ("backend_timeout", "2m", 120),
        *(("backend_timeout", word, 0) for word in ("", "0", "None")),
        ("proxy_port", "", 9000),
        ("proxy_host", "[::1]", "::1"),
        ("blocked_paths", "a/, /b", ("/a", "/b")),
        ("blocked_paths", "none", ()),
        ("admin_token", "a #b", "a #b"),
    ],
)
def test_values_as_people_type_them(name, typed, value):
    assert getattr(Settings.load({name.upper(): typed}), name) == value


@pytest.mark.parametrize(
    ("name", "typed"),
    [
        ("PROXY_PORT", "70000"), ("PROXY_HOST", "a:9000"), ("DRY_RUN", "maybe"), ("STABILITY_THRESHOLD", "0,5"),
        ("STABILITY_THRESHOLD", "nan"), ("BODY_TIMEOUT", "0"), ("PROMPT_CACHE_CAPACITY", "0"), ("PROMPT_CACHE_TTL", "-1"),
        ("PROMPT_CACHE_MAX_BYTES", "0"), ("VLLM_BACKEND", "ftp://x"), ("VLLM_BACKEND", "x:port"), ("DYNAMIC_PLACEMENT", "user"),
        ("REDIS_URL", "redis://r/first"), ("REDIS_NAMESPACE", "a:b"),
    ],
)  # fmt: skip
def test_a_bad_value_is_named_with_what_is_allowed(name, typed):
    with pytest.raises(ConfigurationError, match=f"^{name}='{typed}' is not allowed: use .+$"):
        Settings.load({name: typed})


def test_secrets_stay_out_of_errors_and_repr():
    with pytest.raises(ConfigurationError) as caught:
        Settings(vllm_backend="http://me:SECRET@gpu")
    assert "SECRET" not in f"{caught.value}{Settings(admin_token='SECRET', redis_url='redis://:SECRET@r')}"


def test_flags_beat_the_environment_which_beats_the_file(tmp_path):
    path = tmp_path / ".env"
    path.write_bytes(b'\xef\xbb\xbfPROXY_PORT=1\r\nexport MIN_BLOCK_LENGTH="1" # c\r\nmin_hits_for_static = 1\r\n')
    settings = Settings.load({"PROXY_PORT": "2", "MIN_BLOCK_LENGTH": "2"}, path, proxy_port="3")
    assert (settings.proxy_port, settings.min_block_length, settings.min_hits_for_static) == (3, 2, 1)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b'A=1\n\nDRY_RUN="true\n', "line 3"), (b"DRY_RUN\n", "line 1"), ("A=1".encode("utf-16"), "not UTF-8")],
)
def test_a_broken_env_file_is_not_half_read(tmp_path, content, cause):
    (tmp_path / ".env").write_bytes(content)
    with pytest.raises(ConfigurationError, match=cause):
        Settings.load({}, tmp_path / ".env")


async def test_help_env_example_and_docs_agree_with_the_definition(run):
    shown = re.sub(r"\s", "", (await run("--help"))[1])
    example, page = (ROOT / ".env.example").read_text(), (ROOT / "docs" / "settings.md").read_text()
    for setting in SETTINGS:
        name, default, about = setting.name.upper(), shown_default(setting), setting.metadata["about"]
        assert re.sub(r"\s", "", f"{about}[{name};default:{default or 'empty'}]") in shown
        assert re.search(f"^# {re.escape(about)}\n(# )?{name}={re.escape(default)}$", example, re.MULTILINE)
        assert f"| `{name}` | {f'`{default}`'.replace(',', '`, `') if default else 'empty'} | {about} |" in page
    assert (
        len(re.findall(r"^(?:# )?[A-Z_]+=", example, re.MULTILINE))
        == len(re.findall(r"^\| `[A-Z_]+`", page, re.MULTILINE))
        == len(SETTINGS)
    )


def test_env_example_works_as_dockers_env_file():
    lines = [line for line in (ROOT / ".env.example").read_text().splitlines() if line and not line.startswith("#")]
    as_docker_reads_it = dict(line.split("=", 1) for line in lines)
    assert "PROXY_HOST" not in as_docker_reads_it
    assert Settings.load(as_docker_reads_it) == Settings.load({}, ROOT / ".env.example") == Settings()


def test_every_outcome_is_documented():
    page = (ROOT / "docs" / "monitoring.md").read_text()
    assert [reason for reason in Reason if f"| `{reason}` |" not in page] == []


def test_the_image_pins_every_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pins = dict(
        line.split("==") for line in (ROOT / "deploy" / "requirements.txt").read_text().splitlines() if line[0] != "#"
    )
    needed = {
        re.match(r"[\w-]+", line)[0] for line in project["dependencies"] + project["optional-dependencies"]["redis"]
    }
    assert needed <= pins.keys()


def test_the_deployments_use_valid_settings():
    environments = [yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]["sors"]["environment"]]
    documents = yaml.safe_load_all((ROOT / "deploy" / "kubernetes.yaml").read_text())
    (sors,) = (d for d in documents if (d["kind"], d["metadata"]["name"]) == ("Deployment", "sors"))
    environments.append(
        {item["name"]: item["value"] for item in sors["spec"]["template"]["spec"]["containers"][0]["env"]}
    )
    for environment in environments:
        assert environment.keys() <= {setting.name.upper() for setting in SETTINGS}
        assert Settings.load(environment).vllm_backend != Settings().vllm_backend


def test_the_deployments_start_vllm_for_tool_calls():
    documents = yaml.safe_load_all((ROOT / "deploy" / "kubernetes.yaml").read_text())
    (engine,) = (d["spec"]["template"]["spec"]["containers"][0] for d in documents if d["kind"] == "StatefulSet")
    for words in (engine["args"], yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]["vllm"]["command"]):
        assert {"--enable-auto-tool-choice", "--tool-call-parser"} <= {word.partition("=")[0] for word in words}
