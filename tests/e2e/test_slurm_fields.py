"""Every field that Slurm 22.05's commands have is known."""

import string

FIELDS = {
    "squeue -O": """
        Account AccrueTime admin_comment AllocNodes AllocSID ArrayJobID ArrayTaskID AssocID
        BatchFlag BatchHost BoardsPerNode BurstBuffer BurstBufferState Cluster ClusterFeature
        Command Comment Contiguous Container Cores CoreSpec CPUFreq cpus-per-task cpus-per-tres
        Deadline DelayBoot Dependency DerivedEC EligibleTime EndTime exit_code Feature GroupID
        GroupName HetJobID HetJobIDSet HetJobOffset JobArrayID JobID LastSchedEval Licenses
        MaxCPUs MaxNodes MCSLabel mem-per-tres MinCpus MinMemory MinTime MinTmpDisk Name Network
        Nice NodeList Nodes NTPerBoard NTPerCore NTPerNode NTPerSocket NumCPUs NumNodes NumTasks
        Origin OriginRaw OverSubscribe Partition PendingTime PreemptTime Prefer Priority
        PriorityLong Profile QOS Reason ReasonList Reboot ReqNodes ReqSwitch Requeue Reservation
        ResizeTime RestartCnt ResvPort SchedNodes SCT SelectJobInfo SiblingsActive
        SiblingsActiveRaw SiblingsViable SiblingsViableRaw Sockets SPerBoard StartTime State
        StateCompact STDERR STDIN STDOUT StepID StepName StepState SubmitTime system_comment
        Threads TimeLeft TimeLimit TimeUsed tres-alloc tres-bind tres-freq tres-per-job
        tres-per-node tres-per-socket tres-per-step tres-per-task UserID UserName Wait4Switch
        WCKey WorkDir""",
    "sinfo -O": """
        AllocMem AllocNodes Available Cluster Comment Cores CPUs CPUsLoad CPUsState DefaultTime
        Disk Extra Features features_act FreeMem Gres GresUsed Groups MaxCPUsPerNode Memory
        NodeAddr NodeAI NodeAIOT NodeHost NodeList Nodes OverSubscribe Partition PartitionName
        Port PreemptMode PriorityJobFactor PriorityTier Reason Root Size SocketCoreThread Sockets
        StateCompact StateLong StateComplete Threads Time TimeStamp User UserLong Version Weight
        Priority""",
    "sacct -o": """
        Account AdminComment AllocCPUS AllocNodes AllocTRES AssocID AveCPU AveCPUFreq AveDiskRead
        AveDiskWrite AvePages AveRSS AveVMSize BlockID Cluster Comment Constraints ConsumedEnergy
        ConsumedEnergyRaw Container CPUTime CPUTimeRAW DBIndex DerivedExitCode Elapsed ElapsedRaw
        Eligible End ExitCode Flags GID Group JobID JobIDRaw JobName Layout MaxDiskRead
        MaxDiskReadNode MaxDiskReadTask MaxDiskWrite MaxDiskWriteNode MaxDiskWriteTask MaxPages
        MaxPagesNode MaxPagesTask MaxRSS MaxRSSNode MaxRSSTask MaxVMSize MaxVMSizeNode
        MaxVMSizeTask McsLabel MinCPU MinCPUNode MinCPUTask NCPUS NNodes NodeList NTasks
        Partition Priority QOS QOSRAW Reason ReqCPUFreq ReqCPUFreqGov ReqCPUFreqMax ReqCPUFreqMin
        ReqCPUS ReqMem ReqNodes ReqTRES Reservation ReservationId Reserved ResvCPU ResvCPURAW
        Start State Submit SubmitLine Suspended SystemComment SystemCPU Timelimit TimelimitRaw
        TotalCPU TRESUsageInAve TRESUsageInMax TRESUsageInMaxNode TRESUsageInMaxTask
        TRESUsageInMin TRESUsageInMinNode TRESUsageInMinTask TRESUsageInTot TRESUsageOutAve
        TRESUsageOutMax TRESUsageOutMaxNode TRESUsageOutMaxTask TRESUsageOutMin
        TRESUsageOutMinNode TRESUsageOutMinTask TRESUsageOutTot UID User UserCPU WCKey WCKeyID
        WorkDir""",
}
LETTERS = {"squeue": set(string.ascii_letters),
           "sinfo": set(string.ascii_letters) - set("ijJkKqQWxy")}


def test_every_field_has_a_column(agent):
    agent.wait_running(agent.submit("sleep", 1000))
    for line, names in FIELDS.items():
        command, option = line.split()
        words = ["-Xnp"] if command == "sacct" else ["-h"]
        suffix = "" if command == "sacct" else ":|"
        columns = ",".join(name + suffix for name in names.split())
        said = agent.slurm(command, *words, option, columns)
        assert said.stdout.count("|") == len(names.split()), command
    for command, letters in LETTERS.items():
        said = agent.slurm(command, "-ho", "".join(f"%{letter}|" for letter in letters))
        assert said.stdout.count("|") == len(letters), command
    assert agent.slurm("sinfo", "-O", "All").stdout == agent.slurm("sinfo", "-o", "%all").stdout


def test_a_wait_is_counted_in_seconds_and_in_cpu_time(agent):
    job = agent.submit("-c", 3, "--start-at", "+1s", "true")
    agent.wait_ended(job)
    waited = int(agent.slurm("squeue", "-ht", "all", "-O", "PendingTime").stdout)
    assert waited >= 1
    assert int(agent.slurm("sacct", "-nX", "-o", "ResvCPURAW").stdout) == 3 * waited
