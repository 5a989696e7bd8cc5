"""Cloud Storage: buckets, their policies and their objects."""

import json
import re
import time

from aiohttp import web

from hightide.sandbox.google import constraints, globs, policies, schemas
from hightide.sandbox.google.api import Call, Service
from hightide.sandbox.google.bucket import Bucket, Version, checksums
from hightide.sandbox.google.cloud import Cloud, number_of
from hightide.sandbox.google.errors import ApiError, require, unsupported
from hightide.sandbox.google.values import Json, check_labels, dig, fingerprint, merged, timestamp

api = Service("storage", "storage.v1", with_status=False, with_reasons=True)
BUCKETS = "/storage/v1/b"
BUCKET = BUCKETS + "/{bucket}"
OBJECT = BUCKET + "/o/{object=.+}"
_UNIFORM = "iamConfiguration.uniformBucketLevelAccess.enabled"
_UNMET = "At least one of the pre-conditions you specified did not hold."


def add_bucket(cloud: Cloud, project: str, given: Json) -> Bucket:
    name, location = given["name"], given.get("location", "US").upper()
    defaults = {"storageClass": "STANDARD", "softDeletePolicy": {"retentionDurationSeconds": "604800"}}
    kind = "region" if "-" in location else "dual-region" if location[-1:].isdigit() else "multi-region"
    filled: Json = {
        "kind": "storage#bucket",
        "id": name,
        "selfLink": f"https://www.googleapis.com/storage/v1/b/{name}",
        "projectNumber": number_of(project),
        "location": location,
        "locationType": "zone" if given.get("storageClass") == "RAPID" else kind,
        "timeCreated": timestamp(),
    }
    if zones := dig(given, "customPlacementConfig.dataLocations"):
        filled["customPlacementConfig"] = {"dataLocations": [zone.upper() for zone in zones]}
    bucket = cloud.add(Bucket("bucket", name, f"b/{name}", project, _revised(defaults | given | filled, 1)))
    bucket.folder = cloud.volume(bucket)
    owners = [f"projectEditor:{project}", f"projectOwner:{project}"]
    bindings = [
        {"role": "roles/storage.legacyBucketOwner", "members": owners},
        {"role": "roles/storage.legacyBucketReader", "members": [f"projectViewer:{project}"]},
    ]
    policies.store(cloud, bucket.path, bindings)
    return bucket


@api.route("POST", BUCKETS, "storage.buckets.create", "Bucket")
def create(call: Call) -> Json:
    project, name = _project(call), call.body.get("name", "")
    valid = re.fullmatch(r"[a-z0-9][-_.a-z0-9]{1,61}[a-z0-9]", name) and not re.search(
        r"^goog|g[o0]{2}gle|^[\d.]+$", name
    )
    require(valid, f"Invalid bucket name: '{name}'", "invalid")
    if "." in name:
        raise ApiError(403, "You must verify site or domain ownership to use a bucket name with dots.")
    existing = call.cloud.find("bucket", f"b/{name}")
    if existing and existing.project == project:
        message = "Your previous request to create the named bucket succeeded and you already own it."
        raise ApiError(409, message, reason="conflict")
    if existing or name in call.cloud.scenario.foreign_buckets:
        message = (
            "The requested bucket name is not available. The bucket namespace is shared by all users of the system."
        )
        raise ApiError(409, message, reason="conflict")
    _check_bucket(call.cloud, call.body)
    constraints.enforce_location(call.cloud, call.body.get("location", "US").lower())
    if not dig(call.body, "encryption.defaultKmsKeyName"):
        constraints.enforce(call.cloud, "gcp.restrictNonCmekServices", "storage.googleapis.com")
    return add_bucket(call.cloud, project, call.body).body


@api.route("GET", BUCKETS, "storage.buckets.list")
def list_buckets(call: Call) -> Json:
    project = _project(call)
    buckets = (b.body for b in call.cloud.all("bucket", f"b/{call.query.get('prefix', '')}") if b.project == project)
    return {"kind": "storage#buckets"} | call.page("items", buckets, "maxResults", 1000)


@api.route("GET", BUCKET, "storage.buckets.get")
def get(call: Call) -> Json:
    return _bucket(call).body


@api.route("PATCH", BUCKET, "storage.buckets.update", "Bucket")
def patch(call: Call) -> Json:
    bucket = _bucket(call)
    _check_preconditions(call, bucket.body)
    body = merged(bucket.body, call.body)
    for key in ("name", "location", "hierarchicalNamespace", "customPlacementConfig"):
        require(body.get(key) == bucket.body.get(key), f"The {key} of a bucket cannot be changed.", "invalid")
    _check_bucket(call.cloud, body)
    bucket.body = _revised(body, int(bucket.body["metageneration"]) + 1)
    return bucket.body


@api.route("DELETE", BUCKET, "storage.buckets.delete")
def delete(call: Call) -> web.Response:
    bucket = _bucket(call)
    _check_preconditions(call, bucket.body)
    if bucket.versions() or (bucket.folders() and call.cloud.scenario.unconfirmed_rules):
        raise ApiError(409, "The bucket you tried to delete is not empty.", reason="conflict")
    call.cloud.remove(bucket)
    return web.Response(status=204)


@api.route("GET", BUCKET + "/iam", "storage.buckets.getIamPolicy")
def get_policy(call: Call) -> Json:
    policy = policies.read(call.cloud, _bucket(call).path, call.number("optionsRequestedPolicyVersion") or 1)
    return {"kind": "storage#policy", "resourceId": f"projects/_/buckets/{call['bucket']}"} | policy


@api.route("PUT", BUCKET + "/iam", "storage.buckets.setIamPolicy", "Policy")
def set_policy(call: Call) -> Json:
    policy = policies.write(call.cloud, _bucket(call).path, call.body, stale=ApiError(412, _UNMET))
    return {"kind": "storage#policy", "resourceId": f"projects/_/buckets/{call['bucket']}"} | policy


@api.route("GET", BUCKET + "/iam/testPermissions")
def test_permissions(call: Call) -> Json:
    _bucket(call)
    return {"kind": "storage#testIamPermissionsResponse"} | policies.held(
        call.cloud, call.query.getall("permissions", [])
    )


@api.route("GET", BUCKET + "/folders", "storage.folders.list")
def list_folders(call: Call) -> Json:
    bucket = _hierarchical_bucket(call)
    folders = ({"kind": "storage#folder", "bucket": bucket.name, "name": name} for name in bucket.folders())
    return {"kind": "storage#folders"} | call.page("items", folders, "pageSize", 1000)


@api.route("DELETE", BUCKET + "/folders/{folder=.+}", "storage.folders.delete")
def delete_folder(call: Call) -> web.Response:
    bucket, name = _hierarchical_bucket(call), call["folder"]
    if name not in bucket.folders():
        raise ApiError(404, "The folder does not exist.")
    if any((bucket.folder / name).iterdir()):
        raise ApiError(409, "The folder you tried to delete is not empty.", reason="conflict")
    (bucket.folder / name).rmdir()
    return web.Response(status=204)


@api.route("POST", "/upload" + BUCKET + "/o", "storage.objects.create")
def upload(call: Call) -> Json:
    bucket = _bucket(call)
    if dig(bucket.body, "storageClass") == "RAPID":
        raise ApiError(400, "Objects in a zonal bucket can only be written through gRPC.", reason="invalid")
    fields, data = _upload(call)
    name = call.query.get("name") or fields.get("name", "")
    require(
        0 < len(name.encode()) <= 1024 and not re.search(r"[\r\n]|^\.\.?$", name), "Invalid object name.", "invalid"
    )
    for key, value in checksums(data).items():
        require(fields.get(key, value) == value, f"Provided {key} doesn't match the calculated one.", "invalid")
    current = bucket.current(name)
    _check_preconditions(call, current.body if current else {})
    _check_rate(call, bucket, name)
    return bucket.put(name, data, fields).body


@api.route("GET", BUCKET + "/o", "storage.objects.list")
def list_objects(call: Call) -> Json:
    prefix, delimiter = call.query.get("prefix", ""), call.query.get("delimiter")
    glob = globs.pattern(call.query.get("matchGlob") or "**")
    require(
        delimiter in (None, "", "/") or not call.query.get("matchGlob"),
        "With matchGlob, the delimiter must be /.",
        "invalid",
    )
    entries: dict[str, Json | str] = {}
    for body in (version.body for version in _bucket(call).versions()):
        if not body["name"].startswith(prefix) or ("timeDeleted" in body and not call.flag("versions")):
            continue
        if delimiter and (end := body["name"].find(delimiter, len(prefix))) >= 0:
            if glob.fullmatch(folder := body["name"][: end + len(delimiter)]):
                entries[folder] = folder
        elif glob.fullmatch(body["name"]):
            entries[f"{body['name']}\0{body['generation']}"] = body
    found, token = call.cut(entries, "maxResults", 1000)
    lists = {"items": [e for e in found if isinstance(e, dict)], "prefixes": [e for e in found if isinstance(e, str)]}
    return {"kind": "storage#objects"} | {key: value for key, value in lists.items() if value} | token


@api.route("GET", "(?:/download)?" + OBJECT, "storage.objects.get")
def get_object(call: Call) -> Json | web.Response:
    bucket, version = _object(call)
    if call.query.get("alt") != "media":
        return version.body
    if "Range" in call.headers:
        raise unsupported("ranged downloads")
    try:
        data = bucket.read(version)
    except FileNotFoundError:  # A pod has just removed it.
        raise ApiError(404, f"No such object: {bucket.name}/{call['object']}") from None
    headers = {
        "Content-Type": version.body.get("contentType", "application/octet-stream"),
        "ETag": version.body["etag"],
        "X-Goog-Generation": version.body["generation"],
        "X-Goog-Metageneration": version.body["metageneration"],
        "X-Goog-Hash": "crc32c={crc32c},md5={md5Hash}".format_map(checksums(data)),
        "X-Goog-Storage-Class": version.body["storageClass"],
    }
    return web.Response(body=data, headers=headers)


@api.route("PATCH", OBJECT, "storage.objects.update", "Object")
def patch_object(call: Call) -> Json:
    bucket, version = _object(call)
    _check_rate(call, bucket, call["object"])
    writable = {key: call.body[key] for key in ("metadata", "contentType", "cacheControl") if key in call.body}
    revision = {"metageneration": str(int(version.body["metageneration"]) + 1), "updated": timestamp()}
    version.body = merged(version.body, writable | revision)
    return version.body


@api.route("DELETE", OBJECT, "storage.objects.delete")
def delete_object(call: Call) -> web.Response:
    bucket, version = _object(call)
    if "timeDeleted" not in version.body:
        _check_rate(call, bucket, call["object"])
    bucket.delete(version, for_good="generation" in call.query)
    return web.Response(status=204)


def _project(call: Call) -> str:
    require(call.query.get("project"), "Required parameter: project", "required")
    return call.cloud.project(call.query["project"])


def _bucket(call: Call) -> Bucket:
    if call["bucket"] in call.cloud.scenario.foreign_buckets:
        raise ApiError(403, "Permission 'storage.buckets.get' denied on resource (or it may not exist).")
    bucket = call.cloud.find("bucket", f"b/{call['bucket']}")
    if not isinstance(bucket, Bucket):
        raise ApiError(404, "The specified bucket does not exist.")
    return bucket


def _hierarchical_bucket(call: Call) -> Bucket:
    bucket = _bucket(call)
    if not dig(bucket.body, "hierarchicalNamespace.enabled"):
        raise ApiError(409, "The bucket does not support hierarchical namespace.", reason="conflict")
    return bucket


def _object(call: Call) -> tuple[Bucket, Version]:
    bucket, name = _bucket(call), call["object"]
    version = bucket.current(name)
    if generation := call.number("generation"):
        candidates = [v for v in (version, *bucket.noncurrent) if v]
        version = next((v for v in candidates if v.body["id"] == f"{bucket.name}/{name}/{generation}"), None)
    if version is None:
        raise ApiError(404, f"No such object: {bucket.name}/{name}")
    _check_preconditions(call, version.body)
    return bucket, version


def _upload(call: Call) -> tuple[Json, bytes]:
    kind, content_type = call.query.get("uploadType"), call.headers.get("Content-Type", "application/octet-stream")
    if kind == "media":
        return {"contentType": content_type}, call.data
    if kind != "multipart":
        raise unsupported(f"{kind} uploads")
    boundary = content_type.partition("boundary=")[2].strip("\"'").encode()
    try:
        _, first, second, _ = (b"\r\n" + call.data).split(b"\r\n--" + boundary)
        fields = json.loads(first.partition(b"\r\n\r\n")[2])
    except ValueError:
        raise ApiError(400, "A multipart upload has two parts: JSON and the data.", reason="invalid") from None
    head, _, data = second.partition(b"\r\n\r\n")
    declared = re.search(r"content-type: *(.+)", head.decode("latin-1"), re.IGNORECASE)
    default = {"contentType": declared[1].strip()} if declared else {}
    return merged(default, schemas.checked(fields, "Object", api.document)), data


def _check_preconditions(call: Call, body: Json) -> None:
    for key in ("generation", "metageneration"):
        if call.number(f"if{key.title()}Match") not in (None, int(body.get(key, 0))):
            raise ApiError(412, _UNMET)


def _check_rate(call: Call, bucket: Bucket, name: str) -> None:
    if call.cloud.since(bucket.written.get(name, 0)) < 1:
        limit = "exceeded the rate limit for object mutation operations (create, update, and delete)"
        raise ApiError(429, f"The object {bucket.name}/{name} {limit}.")
    bucket.written[name] = time.time()


def _check_bucket(cloud: Cloud, body: Json) -> None:
    check_labels(body.get("labels", {}))
    hierarchical = dig(body, "hierarchicalNamespace.enabled")
    if hierarchical:
        require(dig(body, _UNIFORM), "Hierarchical namespace requires uniform bucket-level access.", "invalid")
        require(not dig(body, "versioning.enabled"), "Hierarchical namespace excludes object versioning.", "invalid")
    for rule in dig(body, "lifecycle.rule") or []:
        _check_lifecycle_rule(rule)
    kept = int(dig(body, "softDeletePolicy.retentionDurationSeconds") or 0)
    require(kept == 0 or 604800 <= kept <= 7776000, "Soft delete lasts 0 seconds, or 7 to 90 days.", "invalid")
    places = dig(body, "customPlacementConfig.dataLocations", [])
    if body.get("storageClass") == "RAPID" or len(places) == 1:
        in_region = len(places) == 1 and places[0].upper().startswith(f"{body.get('location', '').upper()}-")
        require(in_region, "A zonal bucket is placed in one zone of its region.", "invalid")
        rapid = hierarchical and body.get("storageClass") == "RAPID"
        require(rapid, "A zonal bucket needs the RAPID class and hierarchical namespace.", "invalid")
    if not dig(body, _UNIFORM):
        constraints.enforce(cloud, "storage.uniformBucketLevelAccess")


def _check_lifecycle_rule(rule: Json) -> None:
    action, condition = rule.get("action") or {}, rule.get("condition") or {}
    known = action.get("type") in ("Delete", "SetStorageClass", "AbortIncompleteMultipartUpload")
    require(known, "Invalid lifecycle action.", "invalid")
    needs_class = action["type"] == "SetStorageClass"
    require(action.get("storageClass") or not needs_class, "SetStorageClass needs a storage class.", "invalid")
    require(any(value not in (None, []) for value in condition.values()), "A rule needs a condition.", "invalid")


def _revised(body: Json, metageneration: int) -> Json:
    uniform = {"enabled": dig(body, _UNIFORM, False)}
    access = {"publicAccessPrevention": "inherited"} | body.get("iamConfiguration", {})
    body = {key: value for key, value in body.items() if value not in ({}, {"rule": []})}
    return body | {
        "iamConfiguration": access | {"uniformBucketLevelAccess": uniform, "bucketPolicyOnly": uniform},
        "metageneration": str(metageneration),
        "etag": fingerprint(metageneration),
        "updated": timestamp(),
    }
