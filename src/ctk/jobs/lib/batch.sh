# shellcheck shell=bash
# Gives job.sh its functions. They run once for the job, on its first node.
# This is read after the site's set-up, so that no function of the set-up can replace one of these.
source "${BASH_SOURCE[0]%/*}/attempt.sh"
source "${BASH_SOURCE[0]%/*}/uploads.sh"
source "${BASH_SOURCE[0]%/*}/code.sh"
source "${BASH_SOURCE[0]%/*}/origin.sh"
source "${BASH_SOURCE[0]%/*}/shared.sh"
source "${BASH_SOURCE[0]%/*}/rendezvous.sh"
source "${BASH_SOURCE[0]%/*}/steps.sh"
source "${BASH_SOURCE[0]%/*}/failure.sh"
source "${BASH_SOURCE[0]%/*}/requeue.sh"
