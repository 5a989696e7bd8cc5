"""hightide's Prefect tasks. Each takes a session and one step of a plan, and is safe to run again."""

from hightide.planning.bring_up import plan_up
from hightide.tasks.addons import apply_object, install_addon
from hightide.tasks.cluster import create_account, create_cluster
from hightide.tasks.drain import evict_pods, give_notice
from hightide.tasks.graph import TaskGraph
from hightide.tasks.jobs import cancel_job, list_jobs, read_job_logs, restart_job, submit_job, wait_for_job
from hightide.tasks.network import create_network
from hightide.tasks.node_pools import create_node_pool
from hightide.tasks.preflight import run_preflight
from hightide.tasks.session import open_session
from hightide.tasks.state import create_state_bucket, record_plan
from hightide.tasks.storage import create_storage
from hightide.tasks.teardown import delete_leftovers, delete_load_balancers, delete_resource
from hightide.tasks.validation import check_software, count_devices, run_fio
from hightide.tasks.workloads import release_slice, start_workload

__all__ = [
    "TaskGraph",
    "apply_object",
    "cancel_job",
    "check_software",
    "count_devices",
    "create_account",
    "create_cluster",
    "create_network",
    "create_node_pool",
    "create_state_bucket",
    "create_storage",
    "delete_leftovers",
    "delete_load_balancers",
    "delete_resource",
    "evict_pods",
    "give_notice",
    "install_addon",
    "list_jobs",
    "open_session",
    "plan_up",
    "read_job_logs",
    "record_plan",
    "release_slice",
    "restart_job",
    "run_fio",
    "run_preflight",
    "start_workload",
    "submit_job",
    "wait_for_job",
]
