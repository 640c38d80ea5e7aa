-- The health of a ScaledObject. Argo CD uses this for every one, so only serin's own pause gets another answer than usual.
local annotations = obj.metadata.annotations or {}
local conditions = { Ready = {}, Fallback = {}, Paused = {} }
for _, condition in ipairs((obj.status or {}).conditions or {}) do
  conditions[condition.type] = condition
end

if conditions.Ready.status == "False" then
  return { status = "Degraded", message = conditions.Ready.message }
end
if conditions.Fallback.status == "True" then
  return { status = "Degraded", message = conditions.Fallback.message }
end

local canary = annotations["serin.dev/paused-by"]
local is_paused_by_user = annotations["autoscaling.keda.sh/paused"] == "true"
if canary ~= nil and not is_paused_by_user and annotations["autoscaling.keda.sh/paused-replicas"] == "0" then
  return { status = "Healthy", message = "Paused by Canary " .. canary .. " until its next release." }
end
if conditions.Ready.status ~= "True" then
  return { status = "Progressing", message = "Waiting for KEDA." }
end
if conditions.Paused.status == "True" then
  return { status = "Suspended", message = conditions.Paused.message }
end
return { status = "Healthy", message = conditions.Ready.message }
