-- The site's rules: every job names an account, and asks for a GPU or a shard of one.

-- The account with which tests that were written for the first site run here.
local ACCOUNT_FOR_CPU_JOBS = "suite"

local function asks_for_gpu(job)
    for _, field in ipairs({ "tres_per_node", "tres_per_job", "tres_per_task", "tres_per_socket" }) do
        -- A request looks like gres/gpu:a100:2 or gres/shard=1.
        for request in (job[field] or ""):gmatch("[^,]+") do
            local kind = request:match("^gres[/:](%a+)")
            if (kind == "gpu" or kind == "shard") and not request:match("[:=]0$") then
                return true
            end
        end
    end
    return false
end

function slurm_job_submit(job)
    if job.account == nil or job.account == "" then
        slurm.log_user("You must name an account: add --account=NAME.")
        return slurm.ESLURM_INVALID_ACCOUNT
    end
    if job.account ~= ACCOUNT_FOR_CPU_JOBS and not asks_for_gpu(job) then
        slurm.log_user("Every job on this cluster must ask for a GPU: add --gpus-per-node=1.")
        return slurm.ERROR
    end
    return slurm.SUCCESS
end

function slurm_job_modify()
    return slurm.SUCCESS
end
