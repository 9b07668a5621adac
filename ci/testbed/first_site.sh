# shellcheck shell=bash
# What the first site has of its own: Apptainer's modules, subordinate ids, and a fast link.

add_first_site_modules() {
    for version in "${APPTAINER_VERSIONS[@]}"; do
        add_module "apptainer/$version" "$SOFTWARE/apptainer/$version"
    done
    ln -s usual.lua "$SHARED/modules/apptainer/default"
    add_module hanging "$SOFTWARE/apptainer/hanging"
}

link_first_site() {
    ip link add "$LINK" type veth peer name uplink netns "$(pid_of login)"
}

# Called by init.
furnish_first_site() {
    local name
    share "$SOFTWARE/apptainer"
    for name in "${CLUSTER_ACCOUNTS[@]%:*}"; do
        if [[ $name != "$ACCOUNT_WITHOUT_SUBUIDS" ]]; then add_subuids "$ROOT" "$name"; fi
    done
}
