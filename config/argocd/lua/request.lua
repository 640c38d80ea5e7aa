-- Asks for `action`, as `kubectl serin` does. The operator refuses a request that names any but the latest revision.
local KEY = "serin.dev/request"
local status, annotations = obj.status or {}, obj.metadata.annotations or {}
local revision = status.lastAppliedSpec
if revision == nil then
  error("This Canary has had no release.", 0)
end

-- Argo CD reads the Canary again for this script, so only the parameter can say which revision a person meant.
local meant = (actionParams or {}).revision
if meant ~= nil and meant ~= "" and meant ~= revision then
  error("The latest revision is " .. revision .. ", and not " .. meant .. ".", 0)
end

-- There is no string library here. Only texts that start with "abort " sort between these two.
local last = annotations[KEY] or ""
local is_abort = last >= "abort " and last < "abort!"
if is_abort and action ~= "abort" and last ~= (status.request or {}).text then
  error("An earlier abort has yet to be answered.", 0)
end

-- Each text is answered once, so the resourceVersion makes it a new one.
annotations[KEY] = action .. " " .. revision .. " argocd-" .. obj.metadata.resourceVersion
obj.metadata.annotations = annotations
return obj
