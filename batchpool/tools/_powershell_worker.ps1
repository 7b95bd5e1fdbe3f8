# Each line of stdin is an id, then in base64: a directory, a script, and its arguments as a literal.
# Scripts can see the variables here, hence the prefix.

$batchpoolUtf8 = [Text.UTF8Encoding]::new($false)
[Console]::OutputEncoding = $global:OutputEncoding = $batchpoolUtf8
$global:ProgressPreference = 'SilentlyContinue'

# Keep the requests on a private handle, and give scripts and their programs an empty stdin.
$batchpoolRequests = & {
    $module = [Reflection.Emit.AssemblyBuilder]::DefineDynamicAssembly(
        [Reflection.AssemblyName]::new('batchpool'), 'Run').DefineDynamicModule('batchpool')
    $type = $module.DefineType('Batchpool.Native', 'Public')
    $library, $name, $parameters = if ($IsWindows) {
        'kernel32', 'SetStdHandle', @([int], [IntPtr])
    } else {
        'libc', 'dup2', @([int], [int])
    }
    $type.DefinePInvokeMethod(
        $name, $library, 'Public, Static, PinvokeImpl', 'Standard', [int], [Type[]] $parameters,
        'Winapi', 'Ansi').SetImplementationFlags('PreserveSig')
    $native = $type.CreateType()

    [IO.StreamReader]::new([Console]::OpenStandardInput())
    $script:batchpoolEmpty = [IO.File]::OpenRead($(if ($IsWindows) { '\\.\NUL' } else { '/dev/null' }))
    $handle = $batchpoolEmpty.SafeFileHandle.DangerousGetHandle()
    $null = if ($IsWindows) { $native::SetStdHandle(-10, $handle) } else { $native::dup2($handle.ToInt32(), 0) }
    [Console]::SetIn([IO.TextReader]::Null)
}

# Only in a script that came from a file does `exit` end the script and not the process.
function Read-BatchpoolScript([string] $text) {
    $file = [IO.Path]::Combine([IO.Path]::GetTempPath(), "batchpool-$([Guid]::NewGuid()).ps1")
    $options = [IO.FileStreamOptions] @{ Mode = 'CreateNew'; Access = 'Write' }
    if (-not $IsWindows) { $options.UnixCreateMode = 'UserRead, UserWrite' }
    try {
        $writer = [IO.StreamWriter]::new($file, [Text.Encoding]::UTF8, $options)
        $writer.Write($text)
        $writer.Dispose()
        $command = $ExecutionContext.InvokeCommand.GetCommand($file, 'ExternalScript')
        $null = $command.get_ScriptBlock()
        $command
    } catch [Management.Automation.ParseException] {
        throw $_.Exception.GetBaseException()
    } finally {
        [IO.File]::Delete($file)
    }
}

function Restore-BatchpoolEnvironment($wanted) {
    foreach ($entry in [Environment]::GetEnvironmentVariables().GetEnumerator()) {
        if (-not $wanted.ContainsKey($entry.Key)) {
            [Environment]::SetEnvironmentVariable($entry.Key, [NullString]::Value)
        }
    }
    foreach ($entry in $wanted.GetEnumerator()) {
        if ([Environment]::GetEnvironmentVariable($entry.Key) -cne $entry.Value) {
            [Environment]::SetEnvironmentVariable($entry.Key, $entry.Value)
        }
    }
}

$batchpoolEnvironment = [Environment]::GetEnvironmentVariables()
$batchpoolOut, $batchpoolError = [Console]::Out, [Console]::Error
$batchpoolText = $null
while ($null -ne ($batchpoolLine = $batchpoolRequests.ReadLine())) {
    $batchpoolId, $batchpoolFields = $batchpoolLine.Split(' ')
    $global:LASTEXITCODE = 0
    $ErrorActionPreference = 'Stop'
    try {
        $batchpoolFields = foreach ($batchpoolField in $batchpoolFields) {
            $batchpoolUtf8.GetString([Convert]::FromBase64String($batchpoolField))
        }
        if ($batchpoolFields[0]) {
            Set-Location -LiteralPath $batchpoolFields[0]
            [Environment]::CurrentDirectory = $batchpoolFields[0]
        }
        if (-not [string]::Equals($batchpoolFields[1], $batchpoolText)) {
            $batchpoolScript = Read-BatchpoolScript $batchpoolFields[1]
            $batchpoolText = $batchpoolFields[1]
        }
        $batchpoolArguments = & ([scriptblock]::Create(", $($batchpoolFields[2])"))
        # The inner loop catches a stray `break` or `continue`.
        & { do { & $batchpoolScript @batchpoolArguments } while ($false) } 3>&1 4>&1 5>&1 6>&1 | & {
            process {
                if ($_ -is [Management.Automation.InformationalRecord]) {
                    $batchpoolError.WriteLine($_.Message)
                } else {
                    , $_
                }
            }
        } | Out-String -Stream -Width 4096 | & { process { $batchpoolOut.WriteLine($_) } }
        $batchpoolStatus = [int] $global:LASTEXITCODE
    } catch {
        $batchpoolError.WriteLine($_.ToString())
        $batchpoolStatus = 1
    }
    Restore-BatchpoolEnvironment $batchpoolEnvironment
    [Console]::SetOut($batchpoolOut)
    [Console]::SetError($batchpoolError)
    $batchpoolError.WriteLine("{end $batchpoolId}")
    $batchpoolOut.WriteLine("{done $batchpoolId $batchpoolStatus}")
}
