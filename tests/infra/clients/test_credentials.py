import pytest

from tests.support.loopback import TOKEN, Reply, Service, serving
from tunedock.errors import UserError
from tunedock_infra.clients import credentials


class FakeGitHub(Service):
    def answer(self, request):
        assert request.query == {"api-version": "2", "audience": "api://AzureADTokenExchange"}
        return Reply(body={"value": f"assertion {len(self.requests)}"})


def test_each_sign_in_from_github_asks_for_a_new_assertion(tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "ClientAssertionCredential", lambda _tenant, _client, assertion: assertion)
    with serving(tmp_path, monkeypatch, github := FakeGitHub()):
        monkeypatch.setenv("ACTIONS_ID_TOKEN_REQUEST_URL", f"{github.origin}/token?api-version=2")
        monkeypatch.setenv("ACTIONS_ID_TOKEN_REQUEST_TOKEN", TOKEN)
        monkeypatch.setenv("ARM_USE_OIDC", "true")
        monkeypatch.setenv("ARM_TENANT_ID", "tenant")
        with pytest.raises(UserError, match="need ARM_CLIENT_ID"):
            credentials.credential()
        monkeypatch.setenv("ARM_CLIENT_ID", "client")
        assertion = credentials.credential()
        assert [assertion(), assertion()] == ["assertion 1", "assertion 2"]
