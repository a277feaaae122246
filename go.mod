module retry-toolbox

go 1.23
