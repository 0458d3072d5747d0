"""A private agent that stands where Slurm stood."""

from harness import Agent
from harness.machine import Programs
from site_plan import Site


def start(site: Site, programs: Programs) -> Agent:
    gpus = f"resource.gpu = {site.gpus}\n" if site.gpus else ""
    agent = Agent(programs, f"""
[node]
sendmail = none
name = guest
cpus = {site.cpus}
memory = {site.memory_mib}M
{gpus}
[scheduler]
default-task-memory = 256M
[queue main]
capacity = 100%
default-for = *
[queue short]
capacity = 0%
max-time = 1h
""")
    agent.start()
    # Each task of an array takes an id. The job is root's: `--me` leaves it out.
    filler = agent.submit_raw("true", hold=True, array={"first": 1, "last": site.first_id - 1})
    agent.call("Cancel", id=filler)
    return agent
