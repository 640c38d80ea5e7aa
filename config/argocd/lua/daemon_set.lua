-- The health of a DaemonSet. Argo CD uses this for every one, so all but the first rule keep its usual answers.
local status = obj.status or {}

-- Its Canary's status does not yet account for the last edit.
local annotations = obj.metadata.annotations or {}
local canary = annotations["serin.dev/held-by"]
if canary and tonumber(annotations["serin.dev/observed-generation"] or "") ~= obj.metadata.generation then
  return { status = "Progressing", message = "Waiting for Canary " .. canary .. "." }
end

if (status.observedGeneration or 0) < (obj.metadata.generation or 0) then
  return { status = "Progressing", message = "Waiting for its controller to see the latest spec." }
end
local wanted = status.desiredNumberScheduled or 0
local updated, available = status.updatedNumberScheduled or 0, status.numberAvailable or 0
local is_rolled = (obj.spec.updateStrategy or {}).type ~= "OnDelete"
if is_rolled and (updated < wanted or available < wanted) then
  local counts = wanted .. " wanted, " .. updated .. " updated, " .. available .. " available."
  return { status = "Progressing", message = "Waiting for its pods: " .. counts }
end
return { status = "Healthy" }
