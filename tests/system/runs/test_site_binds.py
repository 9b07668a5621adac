"""Sites that bind something where a job has its own folders, on each Apptainer."""

import pytest
from support.jobs import add_cluster, finish, reports, write_script
from support.marks import only_in_full

pytestmark = pytest.mark.first_site

VERSIONS = ["usual", "1.3.6", "1.1.3"]
LIST = """
    import json, os
    places = ["/data", "/data/pets", "/workspace", "/mine", "/soft"]
    found = {place: sorted(os.listdir(place)) for place in places if os.path.isdir(place)}
    json.dump(found, open("/outputs/found.json", "w"))
"""


def add_site(user, cluster, version, *, conf, variables=""):
    """The site's folder is /etc/skel, in which only root can make a mount point."""
    cluster.login.sh(
        f"""set -e; mkdir pets; touch pets/cat; module load apptainer/{version}
        cat "$(apptainer buildcfg | sed -n s/^APPTAINER_CONF_FILE=//p)" >site.conf
        sed -i '/^mount hostfs/d' site.conf; echo '{conf}' >>site.conf""",
        cwd=cluster.scratch,
    )
    user.write("lab.toml", f'module = "apptainer/{version}"')
    setup = f"export APPTAINER_CONFIG_FILE={cluster.scratch}/site.conf {variables}"
    add_cluster(user, "--site", "lab.toml", "--setup", setup, "--root", cluster.scratch / "own")
    write_script(user, LIST)


@pytest.mark.parametrize("version", [VERSIONS[0], *only_in_full(*VERSIONS[1:])])
def test_a_jobs_own_folders_take_the_place_of_the_sites(user, cluster, version):
    site = "/etc/skel"
    variables = (
        f"APPTAINER_BIND={site}:/data:ro,{site}:/soft,{site}:/outputs "
        f"SINGULARITY_BINDPATH={site}:/mine APPTAINER_MOUNT=src={site},dst=/workspace"
    )
    add_site(user, cluster, version, conf=f"bind path = {site}:/data", variables=variables)
    pets, of_site = cluster.scratch / "pets", cluster.login.sh(f"ls -A {site}").stdout.split()

    with_data = finish(user, f"--data=pets={pets}", f"--bind={pets}:/mine", "job.py")
    without = finish(user, "job.py")

    (found,), (found_without,) = reports(user, with_data), reports(user, without)
    assert found["/data"] == ["pets"] and found["/data/pets"] == found["/mine"] == ["cat"]
    assert "job.py" in found["/workspace"] and "job.py" in found_without["/workspace"]
    assert found["/soft"] == found_without["/data"] == found_without["/mine"] == sorted(of_site)
    assert "own /data takes the place" in with_data["log"]


@pytest.mark.full
@pytest.mark.exclusive
@pytest.mark.parametrize("version", VERSIONS)
def test_datasets_cover_a_data_disk_that_comes_with_all_the_nodes_disks(user, cluster, version):
    add_site(user, cluster, version, conf="mount hostfs = yes")
    node = cluster.nodes[0]
    on_node = f"--sbatch=--nodelist={node.name}"
    node.sh("mkdir /data && mount -t tmpfs -o mode=755 data /data && touch /data/theirs", root=True)
    try:
        with_data = finish(user, on_node, f"--stage=pets={cluster.scratch}/pets", "job.py")
        without = finish(user, on_node, "job.py")
    finally:
        node.sh("umount --lazy /data && rmdir /data", root=True)

    assert reports(user, with_data)[0]["/data/pets"] == ["cat"]
    assert reports(user, without)[0]["/data"] == ["theirs"]
