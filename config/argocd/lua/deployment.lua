-- The health of a Deployment. Argo CD uses this for every one, so all but the first rule keep its usual answers.
local spec, status = obj.spec, obj.status or {}

-- Its Canary's status does not yet account for the last edit, or its pods are on trial, when serin may pause it.
local annotations = obj.metadata.annotations or {}
local is_observed = tonumber(annotations["serin.dev/observed-generation"] or "") == obj.metadata.generation
local canary = annotations["serin.dev/paused-by"] or (not is_observed and annotations["serin.dev/held-by"])
if canary then
  return { status = "Progressing", message = "Waiting for Canary " .. canary .. "." }
end

if spec.paused then
  return { status = "Suspended", message = "It is paused." }
end
if (status.observedGeneration or 0) < (obj.metadata.generation or 0) then
  return { status = "Progressing", message = "Waiting for its controller to see the latest spec." }
end
for _, condition in ipairs(status.conditions or {}) do
  if condition.type == "Progressing" and condition.reason == "ProgressDeadlineExceeded" then
    return { status = "Degraded", message = "It has exceeded its progress deadline." }
  end
end

local wanted, running = spec.replicas or 0, status.replicas or 0
local updated, available = status.updatedReplicas or 0, status.availableReplicas or 0
if updated < wanted or updated < running or available < updated then
  local counts = wanted .. " wanted, " .. running .. " running, " .. updated .. " updated, " .. available .. " available."
  return { status = "Progressing", message = "Waiting for its pods: " .. counts }
end
return { status = "Healthy" }
