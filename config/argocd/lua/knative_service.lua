-- The health of a Knative Service. Argo CD uses this for every one, so only the rule about a Canary changes its usual answers.
local status, annotations = obj.status or {}, obj.metadata.annotations or {}

local ready = {}
for _, condition in ipairs(status.conditions or {}) do
  if condition.status == "False" then
    return { status = "Degraded", message = condition.message or condition.type .. " is False." }
  end
  if condition.type == "Ready" then
    ready = condition
  end
end

-- Its latest revision has no name yet, or is not the promoted one.
local canary = annotations["serin.dev/held-by"]
local is_promoted = status.latestCreatedRevisionName == annotations["flagger.app/primary-revision"]
if canary and (status.observedGeneration ~= obj.metadata.generation or not is_promoted) then
  return { status = "Progressing", message = "Waiting for Canary " .. canary .. "." }
end

if ready.status ~= "True" then
  return { status = "Progressing", message = ready.message or "Waiting for Knative." }
end
return { status = "Healthy" }
