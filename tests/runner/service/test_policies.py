"""The policies that a service offers follow their files."""

import pytest

from browser_runner.errors import InputError
from browser_runner.run.spec import RunSpec
from browser_runner.service.policies import Policies


def allowed(policies, name=None, sessions=()):
    return list(map(str, policies.offer(name, sessions).draft.policy.allow))


def test_a_folders_policies_are_added_changed_and_removed(tmp_path):
    policies = Policies([tmp_path], RunSpec())
    with pytest.raises(InputError, match="no policy yet"):
        policies.offer(None)
    (tmp_path / "one.toml").write_text('allow = ["a.test"]')
    assert allowed(policies) == ["a.test"]
    (tmp_path / "one.toml").write_text('allow = ["b.test"]')
    (tmp_path / "two.toml").write_text('allow = ["c.test"]\nsession = "work"')
    assert (allowed(policies, "one"), allowed(policies, sessions=["work"])) == (["b.test"], ["c.test"])
    (tmp_path / "one.toml").unlink()
    with pytest.raises(InputError, match="Name one of: two"):
        policies.offer("one")


@pytest.mark.threat("server-files")
@pytest.mark.parametrize("spoil", [lambda file: file.write_text("allow = ["), lambda file: file.unlink()])
def test_a_spoilt_policy_is_not_used_in_its_earlier_form(tmp_path, capsys, spoil):
    (file := tmp_path / "one.toml").write_text('allow = ["a.test"]')
    policies = Policies([file], RunSpec())
    assert allowed(policies) == ["a.test"]
    spoil(file)
    with pytest.raises(InputError, match="Ask its operator") as refusal:
        policies.offer("one")
    assert str(file) in capsys.readouterr().err
    assert str(tmp_path) not in str(refusal.value)
