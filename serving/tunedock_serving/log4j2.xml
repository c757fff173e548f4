<?xml version="1.0" encoding="UTF-8"?>
<!-- TorchServe's own set-up writes several kilobytes a request to files. This keeps warnings, on standard error. -->
<Configuration>
  <Appenders>
    <Console name="console" target="SYSTEM_ERR">
      <PatternLayout pattern="torchserve %p: %m%ex{1}%n"/>
    </Console>
  </Appenders>
  <Loggers>
    <Logger name="io.netty" level="error"/>
    <Root level="warn">
      <AppenderRef ref="console"/>
    </Root>
  </Loggers>
</Configuration>
