# shellcheck shell=bash disable=SC2034
# Names, places and addresses. tests/support/layout.py repeats the ones that tests need.

CHECKOUT=$(cd "$TESTBED/../.." && pwd -P)
TEST_DIR=${CTK_TEST_DIR:-/var/lib/ctk-test}

# Kept from one run to the next.
VENV=$TEST_DIR/venv
SOFTWARE=$TEST_DIR/software
CACHE=$TEST_DIR/cache # the laptop's XDG_CACHE_HOME

# Removed by `ci/cluster down`.
STATE=$TEST_DIR/state
SHARED=$STATE/shared        # the shared filesystem of the site that is up
LAPTOP_DIR=$TEST_DIR/laptop # has this same path on the laptop

SITES=(first second)

# use_site SITE: sets the names that differ between the sites.
use_site() {
    SITE=$1
    NODES=(n009 n010)
    if [[ $SITE == second ]]; then NODES+=(n011); fi
    HOSTS=(laptop login "${NODES[@]}")
}
use_site "$(cat "$STATE/site" 2>/dev/null || echo first)"

SERVICES=(docker slurmctld slurmd accounting)
USUAL_APPTAINER=apptainer==1.4.5
APPTAINER_VERSIONS=(usual 1.3.6 1.1.3)
# As conda-forge installs it when nothing holds libfuse back. Its mounts hang.
HANGING_APPTAINER=(apptainer==1.4.5 libfuse3=3.18)
DEBIAN_TAR=$SOFTWARE/debian-bookworm.tar
TORCH_WHEEL=torch==2.13.0+cpu # for Python 3.11
SECOND_DEBIAN=trixie
SECOND_ROOT=$SOFTWARE/second-site
OLD_SINGULARITY=singularity==3.8.6
OLD_BASH=bash==4.4.18 # the oldest that conda-forge has
ROUND_TRIP_MS=50 # between the laptop and the second site
ACTIONLINT=actionlint==1.7.12
SLURM_COMMANDS=(s{acct,acctmgr,alloc,attach,batch,bcast,cancel,control,diag,info}
    s{prio,queue,report,run,share,stat,trigger})

LAPTOP_USER=student
LAPTOP_UID=61000
CLUSTER_USER=researcher
CLUSTER_UID=61001
# NAME:SHELL, with user ids counting up from CLUSTER_UID.
CLUSTER_ACCOUNTS=("$CLUSTER_USER:bash" colleague:bash mfa:bash chatty:bash tcsh:tcsh fish:fish)

ACCOUNT_WITHOUT_SUBUIDS=colleague

LINK=ctk-test0 # the laptop's end of its link to the login node
DOCKER_BRIDGE=ctk-test1
# .1.x is that link, .2.x the cluster's own network, .3.x Docker's bridge, and .4.x the way out of
# the second site's login node.
NETWORK=10.213

export PATH=$PATH:/usr/sbin:/sbin
umask 022
