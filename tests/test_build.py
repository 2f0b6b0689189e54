"""What the build does where it cannot make the kernels. `.ci/run` installs them in every way."""

from unittest import mock

import pytest

from tests.support import ROOT

build_kernels = pytest.importorskip("tools.build_kernels", reason="needs the extra `kernels`")
Tag = pytest.importorskip("packaging.tags").Tag


@pytest.fixture
def hook(monkeypatch):
    monkeypatch.delenv("PLAX_KERNELS", raising=False)
    hook = build_kernels.KernelsHook(str(ROOT), {}, None, None, "", "wheel", mock.Mock())
    yield hook
    hook.finalize("standard", {}, "")


def assert_builds_no_kernels(hook):
    hook.initialize("standard", changes := {})
    assert changes == {} and hook.dependencies() == []
    hook.app.display_warning.assert_called_once()


@pytest.mark.parametrize(
    "platform", ["win_amd64", "musllinux_1_2_x86_64", "manylinux_2_28_ppc64le", "macosx_12_0_arm64"]
)
def test_another_platform_needs_no_compiler(platform, hook, monkeypatch):
    monkeypatch.setattr(build_kernels, "sys_tags", lambda: [Tag("py3", "none", platform)])
    assert_builds_no_kernels(hook)


def test_the_kernels_can_be_declined(hook, monkeypatch):
    monkeypatch.setenv("PLAX_KERNELS", "0")
    assert_builds_no_kernels(hook)


@pytest.mark.slow
@pytest.mark.skipif(not build_kernels.platform_here(), reason="this platform has no kernels")
def test_a_failed_compilation_says_what_failed_and_the_way_out(hook, monkeypatch, tmp_path):
    pytest.importorskip("ziglang")
    (source := tmp_path / "broken.cc").write_text("int x = missing;\n")
    monkeypatch.setattr(build_kernels.variants, "source_files", lambda: [source])
    message = r"(?s)failed in compiling broken\.cc.*broken\.cc:1:9: error.*set PLAX_KERNELS=0"
    with pytest.raises(SystemExit, match=message):
        hook.initialize("standard", {"force_include": {}})
