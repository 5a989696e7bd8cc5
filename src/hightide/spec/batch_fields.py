"""The fields of Batch's Job resource, so that a request can be checked without importing Google's client."""

import re
from collections.abc import Callable
from typing import Any

from hightide.spec.document import Location
from hightide.spec.model import unknown
from hightide.spec.values import Json, as_text

# A shape is a type, a tuple of enum names by number, [an item's shape], or a message as {field: shape}.
TEXTS, SECONDS = "texts", "seconds"
PROVISIONING = ("PROVISIONING_MODEL_UNSPECIFIED", "STANDARD", "SPOT", "PREEMPTIBLE", "RESERVATION_BOUND", "FLEX_START")
_JOB_STATES = (
    *("STATE_UNSPECIFIED", "QUEUED", "SCHEDULED", "RUNNING", "SUCCEEDED", "FAILED"),
    *("DELETION_IN_PROGRESS", "CANCELLATION_IN_PROGRESS", "CANCELLED"),
)
_TASK_STATES = ("STATE_UNSPECIFIED", "PENDING", "ASSIGNED", "RUNNING", "FAILED", "SUCCEEDED", "UNEXECUTED")


def _all(shape: Any, names: str) -> Json:
    return dict.fromkeys(names.split(), shape)


_ENVIRONMENT = _all(TEXTS, "variables secretVariables") | {"encryptedVariables": _all(str, "keyName cipherText")}
_DISK = _all(str, "image snapshot type diskInterface") | {"sizeGb": int}
_RUNNABLE = _all(bool, "ignoreExitStatus background alwaysRun") | {
    "container": _all(str, "imageUri entrypoint options username password")
    | _all([str], "commands volumes")
    | _all(bool, "blockExternalNetwork enableImageStreaming"),
    "script": _all(str, "path text"),
    "barrier": {"name": str},
    "displayName": str,
    "environment": _ENVIRONMENT,
    "timeout": SECONDS,
    "labels": TEXTS,
}
_TASK = {
    "runnables": [_RUNNABLE],
    "computeResource": _all(int, "cpuMilli memoryMib bootDiskMib"),
    "maxRunDuration": SECONDS,
    "maxRetryCount": int,
    "lifecyclePolicies": [
        {"action": ("ACTION_UNSPECIFIED", "RETRY_TASK", "FAIL_TASK"), "actionCondition": {"exitCodes": [int]}}
    ],
    "environments": TEXTS,
    "environment": _ENVIRONMENT,
    "volumes": [
        _all(str, "deviceName mountPath")
        | {"nfs": _all(str, "server remotePath"), "gcs": {"remotePath": str}, "mountOptions": [str]}
    ],
}
_GROUP = (
    _all(int, "taskCount parallelism taskCountPerNode")
    | _all(bool, "requireHostsFile permissiveSsh runAsNonRoot")
    | {
        "name": str,
        "taskSpec": _TASK,
        "taskEnvironments": [_ENVIRONMENT],
        "schedulingPolicy": ("SCHEDULING_POLICY_UNSPECIFIED", "AS_SOON_AS_POSSIBLE", "IN_ORDER"),
    }
)
_POLICY = _all(str, "machineType minCpuPlatform reservation") | {
    "provisioningModel": PROVISIONING,
    "accelerators": [_all(str, "type driverVersion") | {"count": int, "installGpuDrivers": bool}],
    "bootDisk": _DISK,
    "disks": [_all(str, "existingDisk deviceName") | {"newDisk": _DISK}],
}
_INTERFACE = _all(str, "network subnetwork") | {
    "noExternalIpAddress": bool,
    "nicType": ("NIC_TYPE_UNSPECIFIED", "GVNIC", "IRDMA", "MRDMA"),
}
JOB = {
    "priority": int,
    "taskGroups": [_GROUP],
    "allocationPolicy": {
        "location": {"allowedLocations": [str]},
        "instances": [
            _all(bool, "installGpuDrivers installOpsAgent blockProjectSshKeys")
            | {"policy": _POLICY, "instanceTemplate": str}
        ],
        "serviceAccount": {"email": str, "scopes": [str]},
        "labels": TEXTS,
        "network": {"networkInterfaces": [_INTERFACE]},
        "placement": {"collocation": str, "maxDistance": int},
        "tags": [str],
    },
    "labels": TEXTS,
    "logsPolicy": {
        "destination": ("DESTINATION_UNSPECIFIED", "CLOUD_LOGGING", "PATH"),
        "logsPath": str,
        "cloudLoggingOption": {"useGenericTaskMonitoredResource": bool},
    },
    "notifications": [
        {
            "pubsubTopic": str,
            "message": {
                "type": ("TYPE_UNSPECIFIED", "JOB_STATE_CHANGED", "TASK_STATE_CHANGED"),
                "newJobState": _JOB_STATES,
                "newTaskState": _TASK_STATES,
            },
        }
    ],
}
OUTPUT_ONLY = ("name", "uid", "status", "createTime", "updateTime")
MULTI_HOST = "Batch runs single-host TPU slices only, as VMs with no interconnect; use a GKE pool for a larger slice"

Complain = Callable[[Location, str], None]


def camel(name: str) -> str:
    return re.sub(r"_(.)", lambda match: match[1].upper(), name)


def read(value: Any, shape: Any, place: Location, complain: Complain) -> Any:
    """The value in one spelling, of the several that Google's JSON allows: camelCase, enums by name, bare numbers."""
    if isinstance(shape, list) and isinstance(value, list):
        return [read(item, shape[0], (*place, index), complain) for index, item in enumerate(value)]
    if isinstance(shape, dict) and isinstance(value, dict):
        return _message(value, shape, place, complain)
    if shape == TEXTS and isinstance(value, dict):
        return {key: read(item, str, (*place, key), complain) for key, item in value.items()}
    try:
        return _scalar(value, shape)
    except ValueError as error:
        complain(place, str(error))


def _message(given: Json, fields: Json, place: Location, complain: Complain) -> Json:
    message: Json = {}
    for key, value in given.items():
        name = camel(key)
        if name not in fields:
            complain((*place, key), MULTI_HOST if "topology" in key.lower() else unknown("field", key, fields))
        elif name in message:
            complain((*place, key), "is set twice, in two spellings; keep one")
        elif value is not None:
            message[name] = read(value, fields[name], (*place, key), complain)
    return message


def _scalar(value: Any, shape: Any) -> Any:
    text = as_text(value)
    if isinstance(shape, list):
        raise ValueError("must be a list")
    if isinstance(shape, dict) or shape == TEXTS:
        raise ValueError("must be an object of fields")
    if not isinstance(text, str):
        raise ValueError("must be a single value")
    if isinstance(shape, tuple):
        names = {str(number): name for number, name in enumerate(shape)} | {name: name for name in shape}
        if text not in names:
            raise ValueError(f"`{text}` must be one of {', '.join(shape[1:])}")
        return names[text]
    if shape is int:
        if not (whole := re.fullmatch(r"(-?[0-9]{1,18})(\.0+)?", text)):
            raise ValueError(f"`{text}` must be a whole number")
        return int(whole[1])
    if shape is bool:
        if text not in ("true", "false"):
            raise ValueError(f"`{text}` must be true or false")
        return text == "true"
    if shape == SECONDS and not re.fullmatch(r"[0-9]{1,11}(\.[0-9]{1,9})?s", text):
        raise ValueError(f"`{text}` must be seconds, such as `3600s`")
    if re.search("[\ud800-\udfff]", text):
        raise ValueError("holds half of a surrogate pair; write the character itself")
    return text
