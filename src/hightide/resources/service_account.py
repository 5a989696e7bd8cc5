"""A Google service account, named by its email."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

from hightide.cloud.cloud import Cloud
from hightide.cloud.errors import Blocked, Denied, NotFound
from hightide.resources.base import Change, Resource, marked_description
from hightide.spec.cluster import Account
from hightide.spec.config import Config
from hightide.spec.values import Json


def account_path(email: str) -> str:
    """The project comes from the email: under the wildcard `-`, a missing account answers 403."""
    domain = email.partition("@")[2]
    in_project = domain.endswith(".iam.gserviceaccount.com")
    project = ":".join(reversed(domain.removesuffix(".iam.gserviceaccount.com").split(".", 1))) if in_project else "-"
    return f"v1/projects/{project}/serviceAccounts/{email}"


@dataclass(frozen=True)
class ServiceAccount(Resource):
    kind = "service_account"
    subject = "accounts"
    # Pods need iamcredentials to act as the workload's account.
    services = ("iam", "iamcredentials")
    iam_prefix = "iam.serviceAccounts"
    admin_role = "roles/iam.serviceAccountAdmin"
    has_iam_policy = True

    @classmethod
    def of(cls, config: Config, account: Account, role: str) -> Self:
        body = {"displayName": f"{config.name} {role}", "description": marked_description(config)}
        return cls(
            config.account_email(account, role), {} if account.existing else body, attached=account.existing is not None
        )

    @classmethod
    def discover(cls, cloud: Cloud) -> list[Self]:
        pages = cloud.google.http_pages("iam", f"v1/projects/{cloud.project}/serviceAccounts", pageSize=100)
        return [cls(one["email"], one) for page in pages for one in page.get("accounts", [])]

    def observe(self, cloud: Cloud) -> Json | None:
        try:
            return cloud.google.http_read("iam", "GET", account_path(self.name))
        except (Denied, NotFound) as error:
            if self.attached:
                # Using an account takes no permission to read it.
                return {} if isinstance(error, Denied) else None
            # A new account answers 403 or 404 for a while. A real denial fails the listing too.
            return next((one.body for one in self.discover(cloud) if one.name == self.name), None)

    def fault(self, seen: Json) -> str | None:
        return "it is disabled; run `gcloud iam service-accounts enable`" if seen.get("disabled") else None

    def changes(self, cloud: Cloud, seen: Json) -> list[Change]:
        return []

    def create(self, cloud: Cloud) -> None:
        request = {"accountId": self.name.partition("@")[0], "serviceAccount": self.body}
        cloud.google.http_write("iam", "POST", f"v1/projects/{cloud.project}/serviceAccounts", request)

    def delete(self, cloud: Cloud, seen: Json) -> None:
        with while_accounts_settle():
            cloud.google.http_write("iam", "DELETE", account_path(self.name))


@contextmanager
def while_accounts_settle() -> Iterator[None]:
    """A call on a new account can be denied for minutes, exactly as one that lacks the permission is."""
    try:
        yield
    except Denied as denial:
        raise Blocked(str(denial)) from None
