# shellcheck shell=bash
# Loads the settings and every part of the test bed.

TESTBED=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd -P)
# shellcheck source-path=SCRIPTDIR
{
    source "$TESTBED/settings.sh"
    source "$TESTBED/common.sh"
    source "$TESTBED/install.sh"
    source "$TESTBED/hosts.sh"
    source "$TESTBED/network.sh"
    source "$TESTBED/laptop.sh"
    source "$TESTBED/nodes.sh"
    source "$TESTBED/first_site.sh"
    source "$TESTBED/second_site.sh"
    source "$TESTBED/slurm.sh"
    source "$TESTBED/docker.sh"
}
